"""The cosine schedule, against Keras's. The worked cases are in tests/unit."""

import keras
import numpy as np
from numpy.testing import assert_allclose

from tests.configs import make_config
from tftrain.schedules import Schedule


def test_cosine_matches_keras_after_a_linear_warmup():
    config = make_config(
        train__steps=100,
        optimizer__lr=1,
        schedule__name="cosine",
        schedule__warmup=10,
        schedule__floor=0.1,
    )
    ours = Schedule(config, examples=160)
    theirs = keras.optimizers.schedules.CosineDecay(1.0, 90, alpha=0.1)
    assert_allclose(ours.learning_rate(np.arange(10, 100)), theirs(np.arange(90)), rtol=1e-5)
    assert_allclose(ours.learning_rate([0, 4, 9]), [0.1, 0.5, 1])
