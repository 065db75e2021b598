"""Accuracy and loss for one label an example."""

import numpy as np
import pytest
from sklearn import metrics as reference

from tftrain.metrics.classification import accuracy_and_loss, outcomes_of


def single_label_metrics(logits, labels):
    return accuracy_and_loss(outcomes_of(logits, labels))


def test_accuracy_and_loss_match_scikit_learn():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(200, 9))
    labels = rng.integers(9, size=200)
    probabilities = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    expected = {
        "top1": reference.accuracy_score(labels, logits.argmax(axis=1)),
        "top5": reference.top_k_accuracy_score(labels, logits, k=5),
        "mean_class_accuracy": reference.balanced_accuracy_score(labels, logits.argmax(axis=1)),
        "loss": reference.log_loss(labels, probabilities),
    }
    assert single_label_metrics(logits, labels) == pytest.approx(expected)


def test_a_tie_goes_to_the_first_class():
    assert single_label_metrics(np.zeros((4, 2)), np.array([0, 1, 1, 1]))["top1"] == 0.25


def test_logits_that_are_nan_are_never_right():
    assert single_label_metrics(np.full((1, 2), np.nan), np.array([0]))["top5"] == 0
