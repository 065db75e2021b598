"""Losses against Keras or plain NumPy, and scores against scikit-learn."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score

from tftrain.layers.embedding_heads import PairScores, ProxyDistances
from tftrain.metrics import retrieval
from tftrain.metrics.classification import multi_view_metrics
from tftrain.metrics.precision import multi_label_metrics
from tftrain.tasks import losses as objectives
from tftrain.tasks.reid import losses as reid_losses

RNG = np.random.default_rng(0)
X = RNG.normal(size=(8, 5)).astype(np.float32)
LABELS = np.array([0, 0, 1, 2, 3, 3, 1, 4])


def softplus(x):
    return np.logaddexp(0, x)


def test_softmax_with_smoothing_matches_keras():
    stock = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    assert_allclose(
        objectives.softmax_loss(X, tf.constant(LABELS), 0.2), stock(np.eye(5)[LABELS], X), rtol=1e-5
    )


@pytest.mark.parametrize(("gamma", "alpha"), [(0, None), (2, 0.25), (0.5, None)])
def test_sigmoid_and_focal_losses_match_keras_on_the_counted_labels(gamma, alpha):
    marks = np.random.default_rng(1).integers(-1, 2, X.shape)
    stock = keras.losses.BinaryFocalCrossentropy(
        alpha is not None, alpha or 0, gamma, from_logits=True
    )
    ours = objectives.sigmoid_loss(
        tf.constant(X), (marks == 1).astype("f"), marks >= 0, gamma, alpha
    )
    assert_allclose(ours, stock(marks[marks >= 0], X[marks >= 0]), rtol=1e-5)


def test_the_pair_loss_matches_its_definition():
    layer = PairScores()
    layer.build(X.shape)
    layer.set_weights(weights := [X[0], X[1], np.float32(0.3)])

    def loss(i, j):
        score = np.abs(X[i] - X[j]) @ weights[0] + (X[i] * X[j]) @ weights[1] + weights[2]
        return softplus(-score if LABELS[i] == LABELS[j] else score)

    expected = np.mean([loss(i, i + 1) for i in range(0, 8, 2)])
    assert_allclose(
        reid_losses.pair_loss(layer(X), tf.constant(LABELS), neighbours_only=True),
        expected,
        rtol=1e-5,
    )
    sides = [
        [loss(i, j) for i in range(8) for j in range(i) if same == (LABELS[i] == LABELS[j])]
        for same in (0, 1)
    ]
    assert_allclose(
        reid_losses.pair_loss(layer(X), tf.constant(LABELS), neighbours_only=False),
        np.mean([np.mean(x) for x in sides]),
        rtol=1e-5,
    )


def test_proxy_nca_matches_its_definition():
    layer = ProxyDistances(5)
    ours = reid_losses.proxy_nca_loss(layer(X), LABELS)
    f, proxies = (
        4 * x / np.linalg.norm(x, axis=1, keepdims=True) for x in (X, layer.get_weights()[0])
    )
    d = ((f[:, None] - proxies) ** 2).sum(2)
    assert_allclose(
        ours,
        np.mean(
            [d[i, y] + np.log(np.exp(-np.delete(d[i], y)).sum()) for i, y in enumerate(LABELS)]
        ),
        rtol=1e-5,
    )


@pytest.mark.parametrize("margin", [0, 0.3])
def test_the_triplet_loss_matches_its_definition_and_survives_equal_embeddings(margin):
    d = np.linalg.norm(X[:, None] - X, axis=2)
    gaps = np.array(
        [
            d[i, y == LABELS].max() - d[i, y != LABELS].min()
            for i, y in enumerate(LABELS)
            if sum(y == LABELS) > 1
        ]
    )
    expected = np.maximum(gaps + margin, 0) if margin else softplus(gaps)
    assert_allclose(
        reid_losses.triplet_loss(X, tf.constant(LABELS), margin), expected.mean(), rtol=1e-5
    )
    with tf.GradientTape() as tape:
        tape.watch(equal := tf.ones((8, 5)))
        loss = reid_losses.triplet_loss(equal, tf.constant(LABELS), margin)
    assert np.isfinite(tape.gradient(loss, equal)).all()


@given(st.integers(0, 2**32 - 1), st.integers(1, 40))
def test_map_matches_scikit_learn_with_ties_and_ignored_labels(seed, levels):
    rng = np.random.default_rng(seed)
    scores, labels = rng.integers(levels, size=(30, 4)).astype(float), rng.integers(-1, 2, (30, 4))
    labels[:, 3], labels[0, :3] = 0, 1  # The last class has no positive.
    each = [
        average_precision_score(y[y >= 0], s[y >= 0])
        for y, s in zip(labels.T[:3], scores.T, strict=False)
    ]
    assert multi_label_metrics(scores, labels)["map"] == pytest.approx(np.mean(each))


@given(st.integers(0, 2**32 - 1), st.sampled_from([2, 5, 1000]))
def test_retrieval_matches_scikit_learn_with_ties_in_blocks(seed, levels):
    rng = np.random.default_rng(seed)
    embeddings = rng.integers(levels, size=(40, 3)).astype(np.float32)
    identities, cameras, queries = (
        rng.integers(9, size=40),
        rng.integers(2, size=40),
        np.arange(40) < 10,
    )
    precisions, ranks = [], []
    for query in range(10):
        kept = ~queries & ~((identities == identities[query]) & (cameras == cameras[query]))
        distances, right = (
            ((embeddings[kept] - embeddings[query]) ** 2).sum(1),
            identities[kept] == identities[query],
        )
        if right.any():
            precisions.append(average_precision_score(right, -distances))
            ranks.append(right[np.lexsort((right, distances))].argmax())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retrieval, "_BLOCK_BYTES", 500)
        found = retrieval.retrieval_metrics(embeddings, identities, cameras, queries, ~queries)
    expected = {f"rank{k}": np.mean(np.array(ranks) < k) for k in (1, 5, 10)}
    assert found == pytest.approx(
        expected
        | {"map": np.mean(precisions), "queries": len(ranks), "skipped_queries": 10 - len(ranks)}
    )


def test_a_video_is_scored_by_the_mean_of_its_views():
    chances = np.array([[[0.6, 0.4], [0.6, 0.4], [0.1, 0.9]]])
    found = multi_view_metrics(np.log(chances) + 5, np.array([1]))
    assert (found["top1"], found["clip_top1"], found["loss"]) == pytest.approx(
        (1, 1 / 3, -np.log(1.7 / 3))
    )
