"""The learning rate and the batch-norm momentum, on worked cases."""

import pytest
from numpy.testing import assert_allclose

from tests.configs import make_config
from tftrain.schedules import Schedule


def make_schedule(**keys):
    """100 steps of 16 examples, 10 steps an epoch, at the rate 1, unless the keys say otherwise."""
    defaults = {
        "train__steps": 100,
        "train__batch_size": 16,
        "optimizer__lr": 1,
        "schedule__name": "constant",
        "schedule__unit": "steps",
        "schedule__warmup": 0,
    }
    return Schedule(make_config("video/small", **defaults | keys), examples=160)


def test_the_warmup_is_linear_and_its_first_step_moves():
    schedule = make_schedule(schedule__warmup=10)
    assert_allclose(schedule.learning_rate([0, 4, 9, 10]), [0.1, 0.5, 1, 1])


def test_the_warmup_can_start_above_zero():
    schedule = make_schedule(schedule__warmup=10, schedule__warmup_start=0.5)
    assert_allclose(schedule.learning_rate([0, 4, 9, 10]), [0.55, 0.75, 1, 1])


@pytest.mark.parametrize(
    ("unit", "boundaries"),
    [("steps", "7,50"), ("epochs", "0.7,5"), ("examples", "112,800"), ("fraction", "0.07,0.5")],
)
def test_boundaries_mean_the_same_in_every_unit(unit, boundaries):
    schedule = make_schedule(
        schedule__name="boundaries", schedule__unit=unit, schedule__boundaries=boundaries
    )
    assert_allclose(schedule.learning_rate([6, 7, 49, 50]), [1, 0.1, 0.1, 0.01])
    assert schedule.drop_steps() == [7, 50]


def test_step_decay_has_a_floor():
    schedule = make_schedule(
        schedule__name="step", schedule__every=10, schedule__factor=0.5, schedule__floor=0.2
    )
    assert_allclose(schedule.learning_rate([9, 10, 20, 30]), [1, 0.5, 0.25, 0.2])


def test_batch_norm_follows_the_rates_drops_up_to_its_limit():
    schedule = make_schedule(schedule__name="step", schedule__every=10, bn__decay=True)
    assert_allclose(schedule.bn_momentum([9, 10, 20, 99]), [0.5, 0.75, 0.875, 0.99])


def test_batch_norm_can_follow_the_examples_instead():
    schedule = make_schedule(bn__decay=True, bn__decay_every=40)
    assert_allclose(schedule.bn_momentum([2, 3]), [0.5, 0.75])


def test_epochs_round_up_to_whole_steps():
    assert make_schedule(train__steps=0, train__epochs=1.21).steps == 13


def test_schedules_agree_only_until_a_rate_or_a_momentum_differs():
    constant = make_schedule()
    dropping = make_schedule(schedule__name="boundaries", schedule__boundaries=7)
    assert constant.agrees_with(dropping, 7)
    assert not constant.agrees_with(dropping, 8)
    assert not constant.agrees_with(make_schedule(bn__momentum=0.5), 1)
