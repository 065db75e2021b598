"""Results by class and by example, against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn import metrics

from tftrain.metrics.analysis import THRESHOLDS, Analysis

CLASSES = ["ant", "bee", "cat", "dog"]
RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=200)  # No example is a dog.
SHARES = softmax(RNG.normal(np.eye(4)[LABELS]), axis=1)
MULTI_HOT = RNG.choice([-1, 0, 0, 1], (200, 4))
CHANCES = expit(RNG.normal(MULTI_HOT - 0.5))


def analysed(probabilities, labels, classes=CLASSES):
    analysis = Analysis(classes, "{}.png".format, len(labels))
    for rows in np.array_split(np.arange(len(labels)), 3):
        analysis.add(rows, np.asarray(probabilities)[rows], np.asarray(labels)[rows])
    return analysis


def test_each_class_has_scikit_learns_precision_recall_and_support():
    expected = metrics.precision_recall_fscore_support(
        LABELS, SHARES.argmax(1), labels=range(4), zero_division=0
    )
    results = analysed(SHARES, LABELS).by_class()
    assert_allclose([result[1:5] for result in results], np.transpose(expected))


def test_with_several_labels_those_to_ignore_do_not_count():
    for column, result in enumerate(analysed(CHANCES, MULTI_HOT).by_class()):
        counts = MULTI_HOT[:, column] >= 0
        truth = MULTI_HOT[counts, column]
        *expected, _ = metrics.precision_recall_fscore_support(
            truth, CHANCES[counts, column] > 0.5, average="binary"
        )
        assert_allclose(result[1:5], [*expected, truth.sum()])


@pytest.mark.parametrize(("chances", "labels"), [(SHARES, LABELS), (CHANCES, MULTI_HOT)])
def test_a_curve_is_scikit_learns_for_scores_at_its_thresholds(chances, labels):
    truth = labels[:, 1] if labels.ndim > 1 else (labels == 1).astype(int)
    steps = np.floor(chances[truth >= 0, 1] * (THRESHOLDS - 1)).astype(int)
    precision, recall, reached = metrics.precision_recall_curve(truth[truth >= 0], steps)
    curve = analysed(chances, labels).curves(limit=4)["bee"]
    assert_allclose(curve.precision[reached], precision[:-1])
    assert_allclose(curve.recall[reached], recall[:-1])
    assert_allclose(curve.area(), metrics.average_precision_score(truth[truth >= 0], steps))


def test_of_too_many_classes_the_worst_get_a_curve():
    chances = [[0.9, 0.1, 0.2, 0], [0.1, 0.1, 0.3, 0], [0.2, 0.8, 0.9, 0]]
    assert list(analysed(chances, [0, 1, 2]).curves(limit=1)) == ["bee"]


def test_sure_mistakes_come_first_and_sure_successes_last():
    first = np.array([0.9, 0.4, 0.6, 0.1, np.nan])
    analysis = analysed(np.column_stack([first, 1 - first]), [0] * 5, ["ant", "bee"])
    assert analysis.worst_first().tolist() == [4, 3, 1, 2, 0]
    assert analysis.mistakes(9)[1] == (3, "3.png", ["ant"], ["bee"], "bee", 0.9, False)
    assert len(analysis.mistakes(9)) == 3


def test_with_several_labels_the_largest_error_ranks_an_example():
    chances = [[0.6, 0.1], [0.9, 0.7], [0.05, 0.6], [0.9, 0.99]]
    analysis = analysed(chances, [[1, 0], [1, 0], [1, 1], [1, -1]], ["ant", "bee"])
    assert analysis.worst_first().tolist() == [2, 1, 0, 3]
    assert analysis.mistakes(1) == [(2, "2.png", ["ant", "bee"], ["bee"], "ant", 0.05, False)]


def test_a_model_may_have_more_outputs_than_there_are_classes():
    (mistake,) = analysed([[0.1, 0.2, 0.7]], [0], ["ant", "bee"]).mistakes(1)
    assert mistake.predicted == ["output 2"]
