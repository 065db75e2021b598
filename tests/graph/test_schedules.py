import keras
import numpy as np
from numpy.testing import assert_allclose

from tests.configs import make_config
from tftrain.schedules import Schedule


def schedule(**keys):
    return Schedule(make_config(**({"train__steps": 100, "optimizer__lr": 1} | keys)), examples=160)


def test_cosine_matches_keras_after_a_linear_warmup():
    ours = schedule(schedule__name="cosine", schedule__warmup=10, schedule__floor=0.1)
    theirs = keras.optimizers.schedules.CosineDecay(1.0, 90, alpha=0.1)
    assert_allclose(ours.learning_rate(np.arange(10, 100)), theirs(np.arange(90)), rtol=1e-5)
    assert_allclose(ours.learning_rate([0, 4, 9]), [0.1, 0.5, 1])


def test_boundaries_mean_the_same_in_every_unit():
    units = {"steps": "7,50", "epochs": "0.7,5", "examples": "112,800", "fraction": "0.07,0.5"}
    for unit, points in units.items():
        found = schedule(
            schedule__name="boundaries", schedule__unit=unit, schedule__boundaries=points
        )
        assert_allclose(found.learning_rate([6, 7, 49, 50]), [1, 0.1, 0.1, 0.01])


def test_step_decay_has_a_floor_and_batch_norm_follows_its_drops():
    found = schedule(
        schedule__name="step",
        schedule__every=10,
        schedule__factor=0.5,
        schedule__floor=0.2,
        bn__decay=True,
    )
    assert_allclose(found.learning_rate([9, 10, 20, 30]), [1, 0.5, 0.25, 0.2])
    assert_allclose(found.bn_momentum([9, 10, 20, 99]), [0.5, 0.75, 0.875, 0.99])
    assert_allclose(schedule(bn__decay=True, bn__decay_every=40).bn_momentum([2, 3]), [0.5, 0.75])


def test_epochs_round_up_to_whole_steps():
    assert Schedule(make_config(train__epochs=2), examples=100).steps == 13
