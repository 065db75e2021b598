"""Average precision, not interpolated. Equal scores count as one threshold."""

import numpy as np

from tftrain.metrics.classification import binary_cross_entropies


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
    is_counted = labels >= 0
    is_positive = labels == 1
    precisions = []
    for column in np.flatnonzero(is_positive.any(axis=0)):
        rows = is_counted[:, column]
        precisions.append(average_precision(logits[rows, column], is_positive[rows, column]))
    losses = binary_cross_entropies(logits, is_positive)[is_counted]
    return {
        "map": float(np.mean(precisions)) if precisions else float("nan"),
        "loss": float(losses.sum(dtype=np.float64) / max(len(losses), 1)),
    }
