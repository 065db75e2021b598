"""The scores of classification and retrieval, against scikit-learn and worked cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, balanced_accuracy_score

from tftrain.metrics import retrieval
from tftrain.metrics.classification import (
    accuracy_and_loss,
    box_metrics,
    mean_class_accuracy,
    outcomes_of,
)
from tftrain.metrics.precision import multi_label_metrics

SEEDS = st.integers(0, 2**32 - 1)


@given(seed=SEEDS, score_levels=st.integers(1, 40))
def test_map_matches_scikit_learn_with_ties_and_ignored_labels(seed, score_levels):
    rng = np.random.default_rng(seed)
    scores = rng.integers(score_levels, size=(30, 4)).astype(float)
    labels = rng.integers(-1, 2, (30, 4))
    labels[0, :3] = 1
    labels[:, 3] = 0  # A class with no positive is skipped.
    precisions = []
    for column in range(3):
        counted = labels[:, column] >= 0
        precisions.append(average_precision_score(labels[counted, column], scores[counted, column]))
    assert multi_label_metrics(scores, labels)["map"] == pytest.approx(np.mean(precisions))


@given(seed=SEEDS, embedding_levels=st.sampled_from([2, 5, 1000]))
def test_retrieval_matches_scikit_learn_with_ties_in_blocks(seed, embedding_levels):
    rng = np.random.default_rng(seed)
    embeddings = rng.integers(embedding_levels, size=(40, 3)).astype(np.float32)
    identities = rng.integers(9, size=40)
    cameras = rng.integers(2, size=40)
    queries = np.arange(40) < 10
    precisions = []
    ranks = []
    for query in np.flatnonzero(queries):
        is_match = identities == identities[query]
        gallery = ~queries & ~(is_match & (cameras == cameras[query]))
        distances = np.square(embeddings[gallery] - embeddings[query]).sum(axis=1)
        if is_match[gallery].any():
            precisions.append(average_precision_score(is_match[gallery], -distances))
            matches_last_in_ties = np.lexsort((is_match[gallery], distances))
            ranks.append(1 + is_match[gallery][matches_last_in_ties].argmax())
    expected = {f"rank{k}": np.mean(np.array(ranks) <= k) for k in (1, 5, 10)}
    expected["map"] = np.mean(precisions)
    expected["queries"] = len(ranks)
    expected["skipped_queries"] = 10 - len(ranks)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retrieval, "_BLOCK_BYTES", 500)  # Three queries at a time.
        metrics = retrieval.retrieval_metrics(embeddings, identities, cameras, queries, ~queries)
    assert metrics == pytest.approx(expected)


def test_mean_class_accuracy_matches_scikit_learn():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(50, 3))
    labels = rng.choice(3, size=50, p=[0.7, 0.2, 0.1])
    expected = balanced_accuracy_score(labels, scores.argmax(axis=1))
    assert mean_class_accuracy(outcomes_of(scores, labels)) == pytest.approx(expected)
    of_boxes = box_metrics(scores, np.eye(3)[labels], multi_label=False)
    assert of_boxes["mean_class_accuracy"] == pytest.approx(expected)


def test_a_class_that_does_not_occur_is_no_part_of_the_mean():
    assert mean_class_accuracy(outcomes_of(np.eye(4)[[0, 0, 0]], np.array([0, 0, 3]))) == 0.5


def test_a_video_is_scored_by_the_mean_of_its_views():
    probabilities = np.array([[[0.6, 0.4], [0.6, 0.4], [0.1, 0.9]]])
    metrics = accuracy_and_loss(outcomes_of(np.log(probabilities) + 5, labels=np.array([1])))
    assert metrics["top1"] == 1
    assert metrics["clip_top1"] == pytest.approx(1 / 3)
    assert metrics["loss"] == pytest.approx(-np.log((0.4 + 0.4 + 0.9) / 3))


def test_a_box_with_several_labels_is_scored_class_by_class():
    probabilities = np.array([[0.9, 0.2], [0.4, 0.7]])
    logits = np.log(probabilities / (1 - probabilities))
    metrics = box_metrics(logits, np.array([[1, 0], [1, 1]]), multi_label=True)
    loss = -np.log([0.9, 0.8, 0.4, 0.7]).sum() / 2
    assert metrics == pytest.approx({"element_accuracy": 3 / 4, "all_correct": 1 / 2, "loss": loss})
