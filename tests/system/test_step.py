"""The step within a whole run: with the input pipeline, the outer loop and checkpoints."""

import keras
import ml_dtypes
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import toy
from tests.configs import make_config
from tests.helpers import assert_same_state, column, state, train, train_task, train_worked
from tftrain import internals
from tftrain.engine.distribute.devices import Devices
from tftrain.errors import RunError

AVERAGED_RUN = {"train__steps": 30, "train__ema": 0.9}
MANTISSA_BITS = {"float32": 23, "bfloat16": 7, "float16": 10}


class Probed(toy.Toy):
    """Reports, as metrics, how the tower that trains it computes."""

    def losses(self, model, batch):
        losses, _ = super().losses(model, batch)
        hidden = model.get_layer("body")(batch["x"])
        return losses, {
            "mantissa_bits": ml_dtypes.finfo(hidden.dtype.as_numpy_dtype).nmant,
            "compiled": float(internals.under_xla()),
        }


@pytest.fixture(scope="module")
def on_one_replica(tmp_path_factory):
    return train(tmp_path_factory.mktemp("one"), **AVERAGED_RUN)


@pytest.mark.parametrize("devices", [pytest.param(2, marks=pytest.mark.quick), 4])
def test_stock_layers_train_the_same_on_one_replica_and_on_several(
    tmp_path, on_one_replica, devices
):
    train(tmp_path, devices=devices, **AVERAGED_RUN)
    assert column(tmp_path, "loss") == column(on_one_replica, "loss")
    assert_same_state(state(tmp_path), state(on_one_replica))


def test_another_seed_gives_another_run(tmp_path, on_one_replica):
    train(tmp_path, seed=1, train__steps=1)
    assert column(tmp_path, "loss")[0] != column(on_one_replica, "loss")[0]


# Any two values of any two settings meet in some row.
@pytest.mark.parametrize(
    ("precision", "xla", "tower_size", "ema"),
    [
        ("float32", False, 8, 0),
        ("float32", True, 4, 0.9),
        ("bfloat16", False, 4, 0.9),
        ("bfloat16", True, 8, 0),
        ("float16", False, 8, 0.9),
        ("float16", True, 4, 0),
    ],
)
def test_precision_xla_towers_and_averaging_take_effect_together(
    tmp_path, precision, xla, tower_size, ema
):
    config = make_config(
        train__precision=precision,
        train__xla=xla,
        train__tower_size=tower_size,
        train__ema=ema,
        train__deterministic=False,
        train__steps=40,
        log__every=10,
        checkpoint__every=39,
        eval__every=40,
    )
    train_task(Probed(config), tmp_path, devices=2)
    losses = column(tmp_path, "loss")
    assert losses[-1] < 0.9 * losses[0]
    assert column(tmp_path, "examples", "eval") == [10]
    assert set(column(tmp_path, "metric/mantissa_bits")) == {MANTISSA_BITS[precision]}
    assert set(column(tmp_path, "metric/compiled")) == {float(xla)}
    last = state(tmp_path, 40)
    assert ("loss_scale/value" in last) == (precision == "float16")
    assert ("average/body/kernel" in last) == bool(ema)
    if ema:
        previous = state(tmp_path, 39)["average/body/kernel"]
        expected = ema * previous + (1 - ema) * last["model/body/kernel"]
        assert_allclose(last["average/body/kernel"], expected, atol=1e-6)


def test_the_batch_norm_schedule_takes_effect(tmp_path):
    def layers():
        return [keras.layers.BatchNormalization(name="norm"), toy.weight()]

    keys = {"train__steps": 2, "bn__decay": True, "bn__decay_every": 2}
    saved = train_worked(tmp_path, [8, 8], layers, **keys)
    assert column(tmp_path, "bn_momentum") == [0.5, 0.75]
    assert saved["model/norm/moving_mean"] == 0.75 * (0.5 * 8) + 0.25 * 8


def test_the_weight_average_follows_numpy_across_a_resume(tmp_path):
    train_worked(tmp_path, [1, 3], train__steps=2, train__ema=0.9)
    saved = train_worked(tmp_path, [1, 3], train__steps=5, train__ema=0.9, eval__every=5)
    average = 1.0
    for step in range(1, 6):
        average = 0.9 * average + 0.1 * (1 - 2 * step)
    assert_allclose(saved["average/w/kernel"], average, rtol=1e-5)
    assert_allclose(column(tmp_path, "mean", "eval"), 2 * average, rtol=1e-5)


def test_several_steps_per_call_and_copying_ahead_change_nothing(tmp_path, monkeypatch):
    keys = {
        "train__steps": 23,
        "train__ema": 0.9,
        "train__max_skipped": 99,
        "optimizer__name": "adam",
        "schedule__name": "cosine",
        "data__poisoned": 3,
        "data__broken": 5,
        "log__every": 10,
    }
    plain = train(tmp_path / "plain", **keys)
    monkeypatch.setattr(Devices, "has_own_memory", value=True)
    fast = train(tmp_path / "fast", devices=2, train__steps_per_call=4, **keys)
    assert_same_state(state(fast), state(plain))
    for name in ("step", "loss", "lr", "skipped", "unreadable"):
        assert column(fast, name) == column(plain, name)
    assert column(fast, "skipped")[-1] > 0


def test_the_compiled_update_and_staggered_steps_of_gpus_give_the_plain_run(tmp_path, monkeypatch):
    keys = {
        "train__steps": 12,
        "train__xla": True,
        "train__precision": "float16",
        "train__loss_scale_every": 3,
        "train__ema": 0.9,
        "train__max_skipped": 99,
        "optimizer__weight_decay": 0.01,
        "data__poisoned": 3,
    }
    plain = train(tmp_path / "plain", **keys)
    monkeypatch.setattr(Devices, "has_own_memory", value=True)
    staggered = train(tmp_path / "staggered", devices=2, **keys)
    for name in ("step", "lr", "skipped", "loss_scale"):
        assert column(staggered, name) == column(plain, name)
    assert 0 < column(plain, "skipped")[-1] < 12
    expected = state(plain)
    for name, value in state(staggered).items():
        assert_allclose(value, expected[name], atol=1e-3, err_msg=name)

    # Each save ends a stretch of staggered steps, so here no two overlap.
    paused = train(tmp_path / "paused", checkpoint__every=1, **keys)
    assert_same_state(state(paused), state(staggered))


def test_running_out_of_memory_names_the_tower_size(tmp_path):
    def allocate():
        # TensorFlow reports this as it does a full device, but without retrying for ten seconds.
        raise MemoryError

    class Greedy(toy.Toy):
        def losses(self, model, batch):
            losses, _ = super().losses(model, batch)
            return losses, {"huge": tf.numpy_function(allocate, [], tf.float32)}

    with pytest.raises(RunError, match=r"train.tower_size=4.*changes the run"):
        train_task(Greedy(make_config()), tmp_path)
