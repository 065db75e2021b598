"""Average precision, not interpolated. Equal scores count as one threshold."""

import numpy as np

from tftrain.metrics.classification import binary_cross_entropies, row_blocks


def average_precision(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Returns the mean, over the positives, of the precision among all that score as high."""
    if np.isnan(scores).any():
        return float("nan")
    return average_precision_by_distance(np.sort(-scores), np.sort(-scores[is_positive]))


def average_precision_by_distance(distances: np.ndarray, match_distances: np.ndarray) -> float:
    """Returns the mean, over the matches, of the precision among all items that are as near.

    Args:
        distances: Those of all items, matches included, sorted.
        match_distances: Those of the matches, sorted.
    """
    matches_as_near = np.searchsorted(match_distances, match_distances, side="right")
    items_as_near = np.searchsorted(distances, match_distances, side="right")
    return float(np.mean(matches_as_near / items_as_near))


def multi_label_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Returns "map", over the classes that have a positive, and the "loss" per counted label.

    Args:
        logits: [n, classes].
        labels: [n, classes], with 1 for present, 0 for absent, and -1 for a label to ignore.
    """
    precisions = []
    for column in np.flatnonzero(labels.max(axis=0, initial=0) == 1):
        is_counted = labels[:, column] >= 0
        is_positive = labels[is_counted, column] == 1
        precisions.append(average_precision(logits[is_counted, column], is_positive))
    return {
        "map": float(np.mean(precisions)) if precisions else float("nan"),
        "loss": _loss_per_label(logits, labels),
    }


def _loss_per_label(logits: np.ndarray, labels: np.ndarray) -> float:
    total = np.float64(0)
    count = 0
    waiting = np.empty(0, logits.dtype)
    for rows in row_blocks(logits):
        losses = binary_cross_entropies(logits[rows], labels[rows] == 1)[labels[rows] >= 0]
        count += len(losses)
        waiting = np.concatenate([waiting, losses])
        # NumPy adds buffer by buffer, so whole buffers round as one sum of everything would.
        whole = len(waiting) - len(waiting) % np.getbufsize()
        total = waiting[:whole].sum(dtype=np.float64, initial=total)
        waiting = waiting[whole:]
    return float(waiting.sum(dtype=np.float64, initial=total) / max(count, 1))
