"""Average precision, not interpolated. Equal scores count as one threshold."""

import numpy as np


def average_precision(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """The mean, over the positives, of the precision among all that score as high."""
    if np.isnan(scores).any():
        return float("nan")
    return precision_at_matches(np.sort(-scores), np.sort(-scores[is_positive]))


def precision_at_matches(ranked: np.ndarray, matches: np.ndarray) -> float:
    """Both are sorted distances: of everything, and of the matches among them."""
    hits = np.searchsorted(matches, matches, side="right")
    return float(np.mean(hits / np.searchsorted(ranked, matches, side="right")))


def multi_label_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """`labels` [n, classes] are 1, 0, or -1 to ignore. Classes with no positive are skipped."""
    counted = labels >= 0
    precisions = [
        average_precision(logits[counted[:, c], c], labels[counted[:, c], c] == 1)
        for c in np.flatnonzero((labels == 1).any(0))
    ]
    losses = np.logaddexp(0, np.where(labels == 1, -logits, logits))[counted]
    return {
        "map": float(np.mean(precisions)) if precisions else float("nan"),
        "loss": float(losses.sum(dtype=np.float64) / max(len(losses), 1)),
    }
