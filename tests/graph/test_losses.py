"""The losses that tasks share, against Keras's."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tftrain.tasks.losses import sigmoid_loss, softmax_loss

pytestmark = pytest.mark.quick

LOGITS = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)


def test_softmax_with_smoothing_matches_keras():
    labels = np.array([0, 0, 1, 2, 3, 3, 1, 4])
    stock = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    ours = softmax_loss(LOGITS, tf.constant(labels), smoothing=0.2)
    assert_allclose(ours, stock(np.eye(5)[labels], LOGITS), rtol=1e-5)


@pytest.mark.parametrize(("gamma", "alpha"), [(0, None), (2, 0.25), (0.5, None)])
def test_sigmoid_and_focal_losses_match_keras_on_the_counted_labels(gamma, alpha):
    labels = np.random.default_rng(1).integers(-1, 2, LOGITS.shape)
    counted = labels >= 0
    stock = keras.losses.BinaryFocalCrossentropy(
        apply_class_balancing=alpha is not None, alpha=alpha or 0, gamma=gamma, from_logits=True
    )
    targets = (labels == 1).astype(np.float32)
    ours = sigmoid_loss(tf.constant(LOGITS), targets, counted, gamma, alpha)
    assert_allclose(ours, stock(labels[counted], LOGITS[counted]), rtol=1e-5)
