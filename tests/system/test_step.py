"""The step on worked cases, and each way in which stock Keras goes wrong on several replicas."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import toy
from tests.configs import make_config
from tests.helpers import (
    assert_same_state,
    column,
    records,
    saved_steps,
    state,
    train,
    train_task,
    train_worked,
)
from tftrain import InputError
from tftrain.errors import RunError


def norm_then_weight(**options):
    return lambda: [keras.layers.BatchNormalization(name="norm", **options), toy.weight()]


def test_stock_layers_train_the_same_on_1_2_and_4_replicas(tmp_path):
    runs = [train(tmp_path / str(n), devices=n, train__steps=30, train__ema=0.9) for n in (1, 2, 4)]
    for run in runs[1:]:
        assert column(run, "loss") == column(runs[0], "loss")
        assert_same_state(state(run), state(runs[0]))
    other_seed = train(tmp_path / "other", seed=1)
    assert column(other_seed, "loss")[0] != column(runs[0], "loss")[0]


@pytest.mark.parametrize(("devices", "deterministic"), [(1, True), (2, False), (4, False)])
def test_accumulation_and_regularizers_are_scaled_once(tmp_path, devices, deterministic):
    def layers():
        return [toy.weight(kernel_regularizer=keras.regularizers.L2(0.25)), toy.Penalty()]

    keys = {"train__tower_size": 1, "train__deterministic": deterministic}
    found = train_worked(tmp_path, [1, 2, 3, 6], layers, devices, **keys)
    # The mean row is 3, and the mean square 12.5.
    assert_allclose(found["model/w/kernel"], 1 - (3 + 2 * 0.25 + 2 * 0.125), rtol=1e-6)
    record = records(tmp_path)[0]
    assert_allclose([record["loss"], record["loss/regularization"]], [3.375, 0.375], rtol=1e-6)


def test_clipping_comes_after_the_all_reduce(tmp_path):
    assert_allclose(
        train_worked(tmp_path, [10, -4], train__clip_norm=1)["model/w/kernel"], 0, atol=1e-6
    )
    assert column(tmp_path, "grad_norm") == [3]


def test_clipping_each_tower(tmp_path):
    found = train_worked(tmp_path, [10, -4], train__clip_norm=5, train__clip_per_tower=True)
    assert_allclose(found["model/w/kernel"], 1 - (5 - 4) / 2)


def test_l2_decay_is_clipped_with_the_gradient(tmp_path):
    found = train_worked(tmp_path, [1, 1], train__clip_norm=2, optimizer__weight_decay=3)
    assert_allclose(found["model/w/kernel"], 1 - 2)


def test_moving_statistics_are_averaged_over_replicas(tmp_path):
    found = train_worked(tmp_path, [-1, 1, 7, 13], norm_then_weight(momentum=0))
    assert (found["model/norm/moving_mean"], found["model/norm/moving_variance"]) == (5, 5)


def test_the_batch_norm_schedule_takes_effect(tmp_path):
    keys = {"train__steps": 2, "bn__decay": True, "bn__decay_every": 2}
    found = train_worked(tmp_path, [8, 8], norm_then_weight(), **keys)
    assert column(tmp_path, "bn_momentum") == [0.5, 0.75]
    assert found["model/norm/moving_mean"] == 0.75 * (0.5 * 8) + 0.25 * 8


def test_dropout_differs_between_towers_and_steps(tmp_path):
    def layers():
        return [keras.layers.Dropout(0.5), toy.weight()]

    train_worked(tmp_path, np.ones((2, 200)), layers, train__steps=2, checkpoint__every=1)
    first, second = (state(tmp_path, step)["model/w/kernel"] for step in (1, 2))
    assert set((1 - first).flat) == {0, 1, 2}  # 1 is a unit that only one tower dropped.
    assert (1 - first != first - second).any()


def test_synchronised_batch_norm_equals_one_large_tower(tmp_path):
    def layers():
        dense = keras.layers.Dense(3, kernel_initializer=keras.initializers.RandomNormal(0, 1, 0))
        return [dense, keras.layers.BatchNormalization(), keras.layers.ReLU(), toy.weight()]

    rows = np.random.default_rng(0).normal(size=(8, 2))
    keys = {"train__steps": 2, "bn__momentum": 0.5}
    synchronised = train_worked(tmp_path / "a", rows, layers, bn__sync=True, **keys)
    whole = train_worked(tmp_path / "b", rows, layers, 1, train__tower_size=8, **keys)
    for name in whole:
        assert_allclose(synchronised[name], whole[name], atol=1e-5, err_msg=name)
    with pytest.raises(InputError, match="one tower per device"):
        train_worked(tmp_path / "c", rows, layers, 1, bn__sync=True)


def test_overflow_on_one_replica_skips_all_and_halves_the_scale(tmp_path):
    def layers():
        return [toy.weight(), keras.layers.Dense(1, kernel_initializer="ones", name="out")]

    keys = {"train__precision": "float16", "train__loss_scale": 1024, "optimizer__momentum": 0.9}
    keys |= {
        "train__steps": 2,
        "checkpoint__every": 1,
        "train__ema": 0.5,
        "train__loss_scale_every": 1,
    }
    applied = train_worked(tmp_path, [0, 100], layers, **keys)  # 100 * 1024 overflows; 512 fits.
    skipped = state(tmp_path, 1)
    assert (skipped["loss_scale/value"], skipped["optimizer/updates"]) == (512, 0)
    assert skipped["model/w/kernel"] == skipped["average/w/kernel"] == 1
    assert skipped["optimizer/momentum/w/kernel"] == 0
    assert (applied["model/w/kernel"], applied["loss_scale/value"]) == (1 - 50, 1024)
    assert column(tmp_path, "skipped") == [1, 1]


@pytest.mark.parametrize(
    ("precision", "xla", "towers", "ema"),
    list(itertools.product(["float32", "bfloat16", "float16"], [False, True], [2, 4], [0, 0.9])),
)
def test_every_mix_of_precision_xla_towers_and_averaging_trains(
    tmp_path, precision, xla, towers, ema
):
    keys = {"train__precision": precision, "train__xla": xla, "train__ema": ema}
    keys |= {"train__tower_size": 16 // towers, "train__deterministic": False}
    losses = column(
        train(tmp_path, devices=2, train__steps=40, log__every=10, eval__every=40, **keys), "loss"
    )
    assert losses[-1] < 0.9 * losses[0]
    assert column(tmp_path, "examples", "eval") == [10]


def test_xla_is_independent_of_the_device_count(tmp_path):
    one, four = (train(tmp_path / str(n), devices=n, train__xla=True) for n in (1, 4))
    assert_same_state(state(one), state(four))


def test_the_weight_average_follows_numpy_across_a_resume(tmp_path):
    train_worked(tmp_path, [1, 3], train__steps=2, train__ema=0.9)
    found = train_worked(tmp_path, [1, 3], train__steps=5, train__ema=0.9, eval__every=5)
    average = 1.0
    for step in range(1, 6):
        average = 0.9 * average + 0.1 * (1 - 2 * step)
    assert_allclose(found["average/w/kernel"], average, rtol=1e-5)
    assert_allclose(column(tmp_path, "mean", "eval"), 2 * average, rtol=1e-5)


def test_frozen_layers_keep_weights_and_statistics_and_get_no_slots(tmp_path):
    train(
        tmp_path, train__trainable="head,head/k", optimizer__weight_decay=0.1, checkpoint__every=3
    )
    early, late = state(tmp_path, 3), state(tmp_path, 6)
    moved = {name for name in late if (early[name] != late[name]).any()}
    heads = {
        f"{part}/head/{w}" for part in ("model", "optimizer/momentum") for w in ("kernel", "bias")
    }
    assert moved == {*heads, "optimizer/updates"}
    assert {name for name in late if name.startswith("optimizer/")} <= moved


def test_a_frozen_batch_norm_runs_in_inference_mode(tmp_path):
    train_worked(tmp_path, [1, 3, 5, 7], norm_then_weight(epsilon=0), bn__frozen=True)
    assert column(tmp_path, "loss") == [4]  # It would be 0 with the towers' own statistics.


def test_losses_left_out_are_logged_and_not_summed(tmp_path):
    record = records(train(tmp_path, train__losses="cl,class"))[0]
    assert record["loss"] == record["loss/class"]
    assert record["loss/size"] > 0 and record["loss/regularization"] > 0


def test_constraints_and_a_layers_own_counter_are_kept(tmp_path):
    class Counter(keras.Layer):
        def build(self, shape):
            first = keras.initializers.Constant(2**30)
            self.calls = self.add_weight((), first, "int64", trainable=False, name="calls")

        def call(self, x, training=False):
            if training:
                self.calls.assign_add(1)
            return x

    def layers():
        return [Counter(), toy.weight(kernel_constraint="non_neg")]

    found = train_worked(tmp_path, [5, 5], layers, train__steps=3)
    assert (found["model/w/kernel"], found["model/counter/calls"]) == (0, 2**30 + 3)


def test_a_nan_names_the_step_the_loss_and_the_files(tmp_path):
    with pytest.raises(RunError, match=r"At step [2-9], loss/class is nan.*point7\.txt") as caught:
        train(tmp_path, devices=2, data__examples=90, data__poisoned=7, checkpoint__every=1)
    assert str(caught.value).count(".txt") == 4  # The one tower at fault.
    assert f"At step {saved_steps(tmp_path)[-1] + 1}," in (tmp_path / "log.txt").read_text()
    assert all(np.isfinite(value).all() for value in state(tmp_path).values())


def test_a_bounded_number_of_steps_is_skipped_and_the_bound_survives_a_resume(tmp_path):
    keys = {"data__examples": 32, "data__poisoned": 7, "train__max_skipped": 2}
    train(tmp_path, train__steps=4, **keys)
    assert (state(tmp_path)["optimizer/updates"], column(tmp_path, "skipped")[-1]) == (2, 2)
    with pytest.raises(RunError, match=r"train.max_skipped \(now 2\)"):
        train(tmp_path, train__steps=6, **keys)


def test_a_weight_that_overflows_is_never_saved(tmp_path):
    with pytest.raises(RunError, match="model/w/kernel overflowed"):
        train_worked(tmp_path, [1e10, 1e10], optimizer__lr=1e30)
    assert not saved_steps(tmp_path)


def test_running_out_of_memory_names_the_tower_size(tmp_path):
    class Greedy(toy.Toy):
        def losses(self, model, batch):
            size = 2**45 + batch["label"][0]
            return super().losses(model, batch)[0], {"huge": tf.reduce_sum(tf.fill([size], 1.0))}

    with pytest.raises(RunError, match=r"train.tower_size=4.*changes the run"):
        train_task(Greedy(make_config()), tmp_path)


def test_a_variable_outside_the_model_is_refused(tmp_path):
    class Stray(toy.Toy):
        scale = tf.Variable(1.0, name="scale")

        def losses(self, model, batch):
            return {"class": self.scale * super().losses(model, batch)[0]["class"]}, {}

    with pytest.raises(InputError, match=r"outside its model \(scale"):
        train_task(Stray(make_config()), tmp_path)
