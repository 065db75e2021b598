"""The metric-learning losses, against their definitions in plain NumPy."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tftrain.layers.embedding_heads import PairScores, ProxyDistances
from tftrain.tasks.reid.losses import pair_loss, proxy_nca_loss, triplet_loss

pytestmark = pytest.mark.quick

EMBEDDINGS = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)
LABELS = np.array([0, 0, 1, 2, 3, 3, 1, 4])


def softplus(x):
    return np.logaddexp(0, x)


def with_norm_4(vectors):
    return 4 * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("neighbours_only", "pairs"),
    [(True, [(0, 1), (2, 3), (4, 5), (6, 7)]), (False, list(itertools.combinations(range(8), 2)))],
)
def test_the_pair_loss_matches_its_definition(neighbours_only, pairs):
    difference_weights, product_weights = np.random.default_rng(1).normal(size=(2, 5))
    bias = np.float32(0.3)
    layer = PairScores()
    layer.build(EMBEDDINGS.shape)
    layer.set_weights([difference_weights, product_weights, bias])

    matching = []
    others = []
    for i, j in pairs:
        first, second = EMBEDDINGS[[i, j]]
        logit = abs(first - second) @ difference_weights + (first * second) @ product_weights + bias
        if LABELS[i] == LABELS[j]:
            matching.append(softplus(-logit))
        else:
            others.append(softplus(logit))
    ours = pair_loss(layer(EMBEDDINGS), tf.constant(LABELS), neighbours_only=neighbours_only)
    assert_allclose(ours, (np.mean(matching) + np.mean(others)) / 2, rtol=1e-5)


def test_proxy_nca_matches_its_definition():
    layer = ProxyDistances(5)
    ours = proxy_nca_loss(layer(EMBEDDINGS), LABELS)
    proxies = with_norm_4(layer.get_weights()[0])
    losses = []
    for embedding, label in zip(with_norm_4(EMBEDDINGS), LABELS, strict=True):
        distances = np.square(embedding - proxies).sum(axis=1)
        to_others = np.delete(distances, label)
        losses.append(distances[label] + np.log(np.exp(-to_others).sum()))
    assert_allclose(ours, np.mean(losses), rtol=1e-5)


@pytest.mark.parametrize("margin", [0, 0.3])
def test_the_triplet_loss_matches_its_definition(margin):
    losses = []
    for anchor, label in zip(EMBEDDINGS, LABELS, strict=True):
        distances = np.linalg.norm(EMBEDDINGS - anchor, axis=1)
        is_match = label == LABELS
        if is_match.sum() > 1:
            gap = distances[is_match].max() - distances[~is_match].min()
            losses.append(max(gap + margin, 0) if margin else softplus(gap))
    ours = triplet_loss(EMBEDDINGS, tf.constant(LABELS), margin)
    assert_allclose(ours, np.mean(losses), rtol=1e-5)


@pytest.mark.parametrize("margin", [0, 0.3])
def test_the_triplet_loss_has_a_gradient_for_equal_embeddings(margin):
    embeddings = tf.ones((8, 5))
    with tf.GradientTape() as tape:
        tape.watch(embeddings)
        loss = triplet_loss(embeddings, tf.constant(LABELS), margin)
    assert np.isfinite(tape.gradient(loss, embeddings)).all()
