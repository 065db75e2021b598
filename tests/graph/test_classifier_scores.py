"""The built-in classifiers score batch by batch."""

import tracemalloc
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, top_k_accuracy_score

from tests.configs import make_config
from tftrain.tasks import make_task

EXAMPLES = 2000
CLASSES = 500
LABELS = np.arange(EXAMPLES) % CLASSES
LOGITS = np.random.default_rng(0).normal(np.eye(CLASSES)[LABELS] * 3).astype(np.float32)
SPLIT = mock.MagicMock(__len__=lambda split: EXAMPLES)


@pytest.mark.parametrize(
    ("recipe", "name", "logits"),
    [
        ("image/small", "class", LOGITS),
        ("points/small", "logits", LOGITS),
        ("video/small", "logits", LOGITS[:, None]),
    ],
    ids=["image", "points", "video"],
)
def test_it_holds_no_logits_and_scores_as_scikit_learn_does(recipe, name, logits):
    task = make_task(make_config(recipe))
    task.classes = list(map(str, range(CLASSES)))
    scorer = task.start_scoring(SPLIT)
    tracemalloc.start()
    for rows in np.split(np.arange(EXAMPLES), 20):
        scorer.add({"index": rows, "label": LABELS[rows], name: logits[rows]})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < LOGITS.nbytes / 10

    metrics = scorer.result()
    assert metrics["top5"] == top_k_accuracy_score(LABELS, LOGITS, k=5)
    if recipe == "points/small":
        expected = balanced_accuracy_score(LABELS, LOGITS.argmax(1))
        assert metrics["class_accuracy"] == pytest.approx(expected)
