"""Accuracy and cross-entropy, of examples, of videos seen in several views, and of boxes.

Unless a function says otherwise, logits and scores are [n, classes], and labels are class numbers.
"""

import numpy as np


def softmax(logits: np.ndarray) -> np.ndarray:
    """Returns probabilities that sum to 1 along the last axis."""
    return np.exp(_log_softmax(logits))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Returns 1 / (1 + exp(-logits)), in a form that cannot overflow."""
    return np.exp(-np.logaddexp(0, -logits))


def top_k(scores: np.ndarray, labels: np.ndarray, k: int) -> float:
    """Returns the share of rows whose label is among the k highest scores.

    Ties go to the lower class, as in argmax, and a row with a NaN is wrong.
    """
    label_scores = np.take_along_axis(scores, labels[:, None], axis=1)
    is_lower_class = np.arange(scores.shape[1]) < labels[:, None]
    is_ahead = (scores > label_scores) | ((scores == label_scores) & is_lower_class)
    is_right = (is_ahead.sum(axis=1) < k) & ~np.isnan(scores).any(axis=1)
    return float(np.mean(is_right))


def mean_class_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean of each class's top-1 accuracy, over the classes that occur."""
    accuracies = []
    for label in set(labels):
        in_class = labels == label
        accuracies.append(top_k(scores[in_class], labels[in_class], k=1))
    return float(np.mean(accuracies))


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the mean of -log softmax(logits)[label]."""
    shifted = logits - logits.max(axis=1, keepdims=True)  # So that exp cannot overflow.
    label_logits = np.take_along_axis(shifted, labels[:, None], axis=1)[:, 0]
    log_sums = np.log(np.exp(shifted).sum(axis=1, dtype=np.float64))
    return float(np.mean(log_sums - label_logits))


def binary_cross_entropies(logits: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Returns each element's -log sigmoid(logit) if it is positive, or -log sigmoid(-logit)."""
    return np.logaddexp(0, np.where(is_positive, -logits, logits))


def single_label_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Returns "top1", "top5" and "loss"."""
    return {
        "top1": top_k(logits, labels, k=1),
        "top5": top_k(logits, labels, k=5),
        "loss": cross_entropy(logits, labels),
    }


def multi_view_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Scores each video by the mean softmax of its views, from logits [videos, views, classes].

    With several views, "clip_top1" and "clip_top5" score each view on its own.
    """
    _, views, classes = logits.shape
    # The logarithm of the sum of the views' probabilities, whose softmax is their mean.
    video_logits = np.logaddexp.reduce(_log_softmax(logits), axis=1)
    metrics = single_label_metrics(video_logits, labels)
    if views > 1:
        clip_logits = logits.reshape(-1, classes)
        clip_labels = labels.repeat(views)
        metrics["clip_top1"] = top_k(clip_logits, clip_labels, k=1)
        metrics["clip_top5"] = top_k(clip_logits, clip_labels, k=5)
    return metrics


def box_metrics(
    logits: np.ndarray, multi_hot: np.ndarray, *, multi_label: bool
) -> dict[str, float]:
    """Returns the accuracy and the loss per box, for labels that are [boxes, classes].

    With several labels, each class is a decision of its own: "element_accuracy" is the share of
    right decisions, and "all_correct" that of boxes with no wrong one.
    """
    if not multi_label:
        labels = multi_hot.argmax(axis=1)
        return {"accuracy": top_k(logits, labels, k=1), "loss": cross_entropy(logits, labels)}
    is_positive = multi_hot == 1
    is_right = ((logits > 0) == is_positive) & ~np.isnan(logits)
    losses = binary_cross_entropies(logits, is_positive).sum(axis=1, dtype=np.float64)
    return {
        "element_accuracy": float(is_right.mean()),
        "all_correct": float(is_right.all(axis=1).mean()),
        "loss": float(losses.mean()),
    }


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
