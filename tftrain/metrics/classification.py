"""Accuracy and cross-entropy."""

import numpy as np


def top_k(scores: np.ndarray, labels: np.ndarray, k: int) -> float:
    """The share of rows [n, classes] whose label is among the k highest scores.

    Ties go to the lower class, as in argmax, and a row with a NaN is wrong.
    """
    own = np.take_along_axis(scores, labels[:, None], 1)
    earlier = np.arange(scores.shape[1]) < labels[:, None]
    ahead = ((scores > own) | ((scores == own) & earlier)).sum(1)
    return float(np.mean((ahead < k) & ~np.isnan(scores).any(1)))


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> float:
    shifted = logits - logits.max(1, keepdims=True)
    own = np.take_along_axis(shifted, labels[:, None], 1)[:, 0]
    return float(np.mean(np.log(np.exp(shifted).sum(1, dtype=np.float64)) - own))


def single_label_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    return {
        "top1": top_k(logits, labels, 1),
        "top5": top_k(logits, labels, 5),
        "loss": cross_entropy(logits, labels),
    }


def mean_class_accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean([top_k(scores[labels == c], labels[labels == c], 1) for c in set(labels)]))


def softmax(logits: np.ndarray) -> np.ndarray:
    return np.exp(logits - np.logaddexp.reduce(logits, -1, keepdims=True))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


def video_scores(logits: np.ndarray) -> np.ndarray:
    """From [videos, views, classes] to the logarithm of the sum of the views' softmax."""
    return np.logaddexp.reduce(logits - np.logaddexp.reduce(logits, 2, keepdims=True), 1)


def multi_view_metrics(logits: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    views = logits.shape[1]
    videos = single_label_metrics(video_scores(logits), labels)
    if views == 1:
        return videos
    clips = single_label_metrics(logits.reshape(-1, logits.shape[2]), labels.repeat(views))
    return videos | {"clip_top1": clips["top1"], "clip_top5": clips["top5"]}
