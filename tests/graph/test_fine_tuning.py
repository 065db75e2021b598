"""Layer-wise decay, stochastic depth, and what the temporal head can see."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.steps import make_setup, steps_of
from tests.towers import tiny_task
from tftrain import InputError
from tftrain.engine.step.optimizer import layer_factors
from tftrain.layers.motion import ClipSummary
from tftrain.models.blocks import drop_path

TINY_VIT = {
    "model__name": "vit",
    "transformer__width": 8,
    "transformer__depth": 2,
    "transformer__patch": 7,
}


def test_each_block_moves_by_its_share_of_the_rate():
    def moves(decay):
        plain_sgd = {"optimizer__momentum": 0, "optimizer__weight_decay": 0, "schedule__warmup": 0}
        sizes = {
            "train__steps": 1,
            "train__batch_size": 4,
            "train__tower_size": 4,
            "eval__every": 0,
        }
        setup = make_setup(
            tiny_task("image", optimizer__layer_decay=decay, **TINY_VIT | plain_sgd | sizes)
        )
        (taken,) = steps_of(setup)
        before = setup.network.initial_weights()
        return {
            name: np.linalg.norm(taken.state[f"model/{name}"] - before[name]) for name in before
        }

    decayed, plain = moves(0.5), moves(1)
    expected = {
        "head/kernel": 1,
        "backbone/norm/gamma": 1,
        "backbone/block2/mlp_in/kernel": 0.5,
        "backbone/block1/mlp_in/kernel": 0.25,
        "backbone/tokens/positions": 0.125,
        "backbone/patches/kernel": 0.125,
    }
    assert {name: decayed[name] / plain[name] for name in expected} == pytest.approx(expected, 0.01)


def test_blocks_are_told_by_the_names_of_resnets_and_of_keras_applications():
    ours = ["stem/conv", "stage1/block1/a", "stage1/block1/b", "stage2/block1/a", "head"]
    theirs = ["stem_conv", "block1a_conv", "block1a_bn", "block1b_conv", "top_conv"]
    for names in (ours, theirs):
        factors = layer_factors(names, 0.5)
        assert [factors[name] for name in names] == [0.125, 0.25, 0.25, 0.5, 1]
    with pytest.raises(InputError, match=r"use optimizer\.lr_multipliers"):
        layer_factors(["dense/kernel"], 0.5)


def test_stochastic_depth_drops_whole_examples_and_keeps_the_mean():
    branch = keras.Input((3, 2))
    model = keras.Model(branch, drop_path(branch, 0.25))
    ones = np.ones((2000, 3, 2), np.float32)
    rows = model(ones, training=True).numpy().reshape(2000, -1)
    assert (rows == rows[:, :1]).all()
    assert (rows[:, 0] == 0).mean() == pytest.approx(0.25, abs=0.05)
    assert rows.mean() == pytest.approx(1, abs=0.07)
    np.testing.assert_array_equal(model(ones), ones)


@pytest.mark.parametrize(
    ("name", "keys", "rates"),
    [
        ("image", TINY_VIT | {"transformer__depth": 3}, [0.15, 0.15, 0.3, 0.3]),
        ("image", {"model__name": "resnet", "model__depth": 10}, [0.1, 0.2, 0.3]),
        ("video", {}, [0.1, 0.2, 0.3]),
    ],
)
def test_the_rate_of_stochastic_depth_rises_from_block_to_block(name, keys, rates):
    model = tiny_task(name, model__stochastic_depth=0.3, model__width=2, **keys).build_model()
    layers = model.get_layer("backbone")._flatten_layers()
    found = [layer.rate for layer in layers if isinstance(layer, keras.layers.Dropout)]
    assert sorted(found) == pytest.approx(rates)


def summary_of(maps):
    maps = tf.constant(maps[None], tf.float32)
    summary = ClipSummary()(tf.reduce_mean(maps, (2, 3)), maps)
    return {name: value.numpy()[0] for name, value in summary.items()}


@pytest.mark.parametrize("velocity", [(1, 0), (-1, 0), (0, 1), (0, -1)])
def test_motion_of_a_cell_a_frame_is_a_flow_of_about_one(velocity):
    scene = np.random.default_rng(0).normal(size=(12, 12, 8))
    frames = [np.roll(scene, np.multiply(velocity, time), axis=(0, 1)) for time in range(6)]
    down, right, *sizes = summary_of(np.stack(frames))["flow"]
    assert [down, right] == pytest.approx(velocity, abs=0.2)
    assert sizes == pytest.approx(np.abs(velocity), abs=0.2)


def test_a_summary_sees_order_and_what_changes():
    maps = np.zeros((4, 3, 3, 2))
    maps[..., 0] = 5  # The background.
    maps[:, 1, 1] = [(0, time) for time in range(4)]
    forwards, backwards = summary_of(maps), summary_of(maps[::-1])
    assert forwards["movers"] == pytest.approx([0, 1.5], abs=1e-3)
    assert forwards["change"][1] > forwards["change"][0]
    assert forwards["trend"][1] == pytest.approx(-backwards["trend"][1])
    assert forwards["trend"][1] > 0
    assert forwards["appearance"] == pytest.approx(backwards["appearance"])
