"""The step on worked cases, and each way in which stock Keras goes wrong on several replicas."""

from unittest import mock

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests import toy
from tests.configs import make_config
from tests.helpers import assert_same_state
from tests.steps import make_setup, take_steps, worked_task
from tftrain import InputError
from tftrain.layers import winograd
from tftrain.tasks import make_task


def on_two_replicas(rows, *layers, **keys):
    return take_steps(worked_task(rows, *layers, **keys), devices=2)


def norm_then_weight(**options):
    return lambda: [keras.layers.BatchNormalization(name="norm", **options), toy.weight()]


@pytest.mark.parametrize(("devices", "deterministic"), [(1, True), (2, False), (4, False)])
def test_accumulation_and_regularizers_are_scaled_once(devices, deterministic):
    def layers():
        return [toy.weight(kernel_regularizer=keras.regularizers.L2(0.25)), toy.Penalty()]

    keys = {"train__tower_size": 1, "train__deterministic": deterministic}
    (step,) = take_steps(worked_task([1, 2, 3, 6], layers, **keys), devices)
    # The mean row is 3, and the mean square 12.5.
    gradient = 3 + 2 * 0.25 + 2 * 0.125
    assert_allclose(step.state["model/w/kernel"], 1 - gradient, rtol=1e-6)
    expected = {"loss": 3.375, "loss/mean": 3, "loss/regularization": 0.375, "grad_norm": gradient}
    assert step.outcome.scalars == pytest.approx(expected)


def test_clipping_comes_after_the_all_reduce():
    (step,) = on_two_replicas([10, -4], train__clip_norm=1)
    assert_allclose(step.state["model/w/kernel"], 0, atol=1e-6)
    assert step.outcome.scalars["grad_norm"] == 3


def test_clipping_each_tower_comes_before_it():
    (step,) = on_two_replicas([10, -4], train__clip_norm=5, train__clip_per_tower=True)
    assert_allclose(step.state["model/w/kernel"], 1 - (5 - 4) / 2)


def test_l2_decay_is_clipped_with_the_gradient():
    (step,) = on_two_replicas([1, 1], train__clip_norm=2, optimizer__weight_decay=3)
    assert_allclose(step.state["model/w/kernel"], 1 - 2)


def test_moving_statistics_are_averaged_over_replicas():
    (step,) = on_two_replicas([-1, 1, 7, 13], norm_then_weight(momentum=0))
    assert step.state["model/norm/moving_mean"] == (0 + 10) / 2
    assert step.state["model/norm/moving_variance"] == (1 + 9) / 2


def test_dropout_differs_between_towers_and_steps():
    def layers():
        return [keras.layers.Dropout(0.5), toy.weight()]

    first, second = on_two_replicas(np.ones((2, 200)), layers, train__steps=2)
    first_gradient = 1 - first.state["model/w/kernel"]
    second_gradient = first.state["model/w/kernel"] - second.state["model/w/kernel"]
    assert set(first_gradient.flat) == {0, 1, 2}  # 1 is a unit that only one tower dropped.
    assert (first_gradient != second_gradient).any()


def test_synchronized_batch_norm_equals_one_large_tower():
    def layers():
        dense = keras.layers.Dense(3, kernel_initializer=keras.initializers.RandomNormal(0, 1, 0))
        return [dense, keras.layers.BatchNormalization(), keras.layers.ReLU(), toy.weight()]

    rows = np.random.default_rng(0).normal(size=(8, 2))
    keys = {"train__steps": 2, "bn__momentum": 0.5}
    synchronized = on_two_replicas(rows, layers, bn__sync=True, **keys)[-1].state
    whole = take_steps(worked_task(rows, layers, train__tower_size=8, **keys))[-1].state
    for name in whole:
        assert_allclose(synchronized[name], whole[name], atol=1e-5, err_msg=name)


def test_a_loss_that_is_added_before_a_synchronized_batch_norm_counts_on_every_replica():
    def layers():
        return [toy.Penalty(), *norm_then_weight()()]

    (step,) = on_two_replicas([1, 2, 3, 4], layers, bn__sync=True)
    assert step.outcome.scalars["loss/regularization"] == pytest.approx(0.01 * (1 + 4 + 9 + 16) / 4)


def test_synchronized_batch_norm_needs_a_device_for_each_tower():
    with pytest.raises(InputError, match="one tower per device"):
        make_setup(worked_task([1, 2], norm_then_weight(), bn__sync=True), devices=1)


def test_overflow_on_one_replica_skips_all_and_halves_the_scale():
    def layers():
        return [toy.weight(), keras.layers.Dense(1, kernel_initializer="ones", name="out")]

    skipped, applied = on_two_replicas(
        [0, 100],  # In float16, 100 * 1024 overflows and 100 * 512 fits.
        layers,
        train__steps=2,
        train__precision="float16",
        train__loss_scale=1024,
        train__loss_scale_every=1,
        train__ema=0.5,
        optimizer__momentum=0.9,
    )
    assert not skipped.outcome.applied
    assert skipped.outcome.failed_towers == [1]
    assert skipped.state["loss_scale/value"] == 512
    assert skipped.state["model/w/kernel"] == skipped.state["average/w/kernel"] == 1
    assert skipped.state["optimizer/updates"] == skipped.state["optimizer/momentum/w/kernel"] == 0
    assert applied.outcome.applied
    assert applied.outcome.scalars["loss_scale"] == 512
    assert applied.state["model/w/kernel"] == 1 - 50
    assert applied.state["loss_scale/value"] == 1024


def test_the_loss_scale_doubles_after_each_streak_of_good_steps():
    keys = {"train__precision": "float16", "train__loss_scale": 4, "train__loss_scale_every": 2}
    steps = take_steps(worked_task([0, 0], train__steps=5, **keys))
    assert [step.state["loss_scale/value"] for step in steps] == [4, 8, 8, 16, 16]


def test_xla_is_independent_of_the_device_count():
    one, four = (take_steps(toy.Toy(make_config(train__xla=True)), count) for count in (1, 4))
    assert_same_state(one[-1].state, four[-1].state)


def test_winograds_convolution_is_independent_of_the_device_count(monkeypatch):
    spy = mock.Mock(wraps=winograd.convolve)
    monkeypatch.setattr(winograd, "convolve", spy)
    keys = {"train__steps": 2, "train__batch_size": 16, "train__tower_size": 8}
    config = make_config("image/small", model__width=64, train__deterministic=True, **keys)
    one, two = (take_steps(make_task(config), count) for count in (1, 2))
    assert spy.called
    assert_same_state(one[-1].state, two[-1].state)


def test_frozen_layers_keep_weights_and_statistics_and_get_no_slots():
    config = make_config(train__trainable="head,head/k", optimizer__weight_decay=0.1)
    steps = take_steps(toy.Toy(config))
    early = steps[0].state
    late = steps[-1].state
    moved = {name for name in late if (early[name] != late[name]).any()}
    assert moved == {
        "model/head/kernel",
        "model/head/bias",
        "optimizer/momentum/head/kernel",
        "optimizer/momentum/head/bias",
        "optimizer/updates",
    }
    assert {name for name in late if name.startswith("optimizer/")} <= moved


def test_a_frozen_batch_norm_runs_in_inference_mode():
    (step,) = on_two_replicas([1, 3, 5, 7], norm_then_weight(epsilon=0), bn__frozen=True)
    assert step.outcome.scalars["loss"] == 4  # It would be 0 with the towers' own statistics.


def test_losses_left_out_are_reported_and_not_summed():
    (step,) = take_steps(toy.Toy(make_config(train__steps=1, train__losses="cl,class")))
    scalars = step.outcome.scalars
    assert scalars["loss"] == scalars["loss/class"]
    assert scalars["loss/size"] > 0
    assert scalars["loss/regularization"] > 0


def test_a_constraint_is_applied_after_the_update():
    (step,) = on_two_replicas([5, 5], lambda: [toy.weight(kernel_constraint="non_neg")])
    assert step.state["model/w/kernel"] == 0


def test_a_layers_counter_rises_once_a_step_beyond_what_float32_holds():
    class Counter(keras.Layer):
        def build(self, shape):
            initial = keras.initializers.Constant(2**30)
            self.calls = self.add_weight((), initial, "int64", trainable=False, name="calls")

        def call(self, x, training=False):
            if training:
                self.calls.assign_add(1)
            return x

    steps = on_two_replicas([5, 5], lambda: [Counter(), toy.weight()], train__steps=3)
    assert steps[-1].state["model/counter/calls"] == 2**30 + 3
