"""Accuracy and cross-entropy, of examples, of videos seen in several views, and of boxes.

Unless a function says otherwise, logits and scores are [n, classes], and labels are class numbers.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

_BLOCK_VALUES = 2**20


def row_blocks(array: np.ndarray) -> Iterator[slice]:
    """Cuts the rows into blocks, so that no temporary array is as large as all logits."""
    values_per_row = max(math.prod(array.shape[1:]), 1)
    rows = max(_BLOCK_VALUES // values_per_row, 1)
    for start in range(0, max(len(array), 1), rows):
        yield slice(start, start + rows)


def softmax(logits: np.ndarray) -> np.ndarray:
    """Returns probabilities that sum to 1 along the last axis."""
    return np.exp(_log_softmax(logits))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Returns 1 / (1 + exp(-logits)), in a form that cannot overflow."""
    return np.exp(-np.logaddexp(0, -logits))


def logit_of_mean(logits: np.ndarray) -> np.ndarray:
    """Returns the logits [n, classes] whose sigmoid is the mean of that of [n, views, classes]."""
    present = np.logaddexp.reduce(-np.logaddexp(0, -logits), axis=1)
    absent = np.logaddexp.reduce(-np.logaddexp(0, logits), axis=1)
    return present - absent


def top_k(scores: np.ndarray, labels: np.ndarray, k: int) -> float:
    """Returns the share of rows whose label is among the k highest scores.

    Ties go to the lower class, as in argmax, and a row with a NaN is wrong.
    """
    return float(np.mean(_per_row(_label_ranks, scores, labels) < k))


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean of -log softmax(logits)[label]."""
    return float(np.mean(_per_row(_cross_entropies, logits, labels)))


def binary_cross_entropies(logits: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Returns each element's -log sigmoid(logit) if it is positive, or -log sigmoid(-logit)."""
    return np.logaddexp(0, np.where(is_positive, -logits, logits))


def outcomes_of(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Reduces each example's logits to the few numbers that its scores depend on.

    Args:
        logits: [n, classes], or [n, views, classes] to score by the mean softmax of the views.
        labels: [n].

    Returns:
        [n], with the fields "label", "rank", which counts the classes that are ahead of the label,
        "loss", and "view_ranks", which has the rank in each view if there are several.
    """
    return _per_row(_outcomes, logits, labels)


def accuracy_and_loss(outcomes: np.ndarray) -> dict[str, float]:
    """Returns "top1", "top5", "mean_class_accuracy" and "loss", from `outcomes_of`.

    With several views, "clip_top1" and "clip_top5" score each view on its own.
    """
    metrics = {
        "top1": float(np.mean(outcomes["rank"] < 1)),
        "top5": float(np.mean(outcomes["rank"] < 5)),
        "mean_class_accuracy": mean_class_accuracy(outcomes),
        "loss": float(np.mean(outcomes["loss"])),
    }
    if outcomes["view_ranks"].size:
        metrics["clip_top1"] = float(np.mean(outcomes["view_ranks"] < 1))
        metrics["clip_top5"] = float(np.mean(outcomes["view_ranks"] < 5))
    return metrics


def mean_class_accuracy(outcomes: np.ndarray) -> float:
    """Returns the mean of each class's top-1 accuracy, over the classes that occur."""
    examples = np.bincount(outcomes["label"])
    right = np.bincount(outcomes["label"], weights=outcomes["rank"] < 1)
    occurs = examples > 0
    return float(np.mean(right[occurs] / examples[occurs]))


def box_metrics(
    logits: np.ndarray, multi_hot: np.ndarray, *, multi_label: bool
) -> dict[str, float]:
    """Returns the accuracy and the loss per box, for labels that are [boxes, classes].

    With several labels, each class is a decision of its own: "element_accuracy" is the share of
    right decisions, and "all_correct" that of boxes with no wrong one.
    """
    if not multi_label:
        labels = multi_hot.argmax(axis=1)
        return {
            "accuracy": top_k(logits, labels, k=1),
            "mean_class_accuracy": mean_class_accuracy(outcomes_of(logits, labels)),
            "loss": cross_entropy(logits, labels),
        }
    is_positive = multi_hot == 1
    is_right = ((logits > 0) == is_positive) & ~np.isnan(logits)
    losses = binary_cross_entropies(logits, is_positive).sum(axis=1, dtype=np.float64)
    return {
        "element_accuracy": float(is_right.mean()),
        "all_correct": float(is_right.all(axis=1).mean()),
        "loss": float(losses.mean()),
    }


def _per_row(
    function: Callable[[np.ndarray, np.ndarray], np.ndarray], scores: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Applies a function that gives one value for each row, block by block."""
    return np.concatenate([function(scores[rows], labels[rows]) for rows in row_blocks(scores)])


def _label_ranks(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns how many classes are ahead of each row's label, or infinity for a row with a NaN."""
    label_scores = np.take_along_axis(scores, labels[:, None], axis=1)
    is_lower_class = np.arange(scores.shape[1]) < labels[:, None]
    is_ahead = (scores > label_scores) | ((scores == label_scores) & is_lower_class)
    return np.where(np.isnan(scores).any(axis=1), np.inf, is_ahead.sum(axis=1))


def _cross_entropies(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)  # So that exp cannot overflow.
    label_logits = np.take_along_axis(shifted, labels[:, None], axis=1)[:, 0]
    log_sums = np.log(np.exp(shifted).sum(axis=1, dtype=np.float64))
    return log_sums - label_logits


def _outcomes(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    views = []
    if logits.ndim == 3:
        views = list(logits.swapaxes(0, 1)) if logits.shape[1] > 1 else []
        # The logarithm of the sum of the views' probabilities, whose softmax is their mean.
        logits = np.logaddexp.reduce(_log_softmax(logits), axis=1)
    scalars = [("label", int), ("rank", float), ("loss", float)]
    outcomes = np.empty(len(labels), np.dtype([*scalars, ("view_ranks", float, (len(views),))]))
    outcomes["label"] = labels
    outcomes["rank"] = _label_ranks(logits, labels)
    outcomes["loss"] = _cross_entropies(logits, labels)
    for number, view in enumerate(views):
        outcomes["view_ranks"][:, number] = _label_ranks(view, labels)
    return outcomes


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
