"""What XLA cannot compile runs without it, unless the config insists."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toy
from tests.graph.stock_layers import DETERMINISTIC, SideBySide
from tests.graph.test_evaluator import evaluator_of
from tests.steps import make_setup, steps_of, worked_task
from tftrain import InputError


def through_numpy(x):
    return tf.ensure_shape(tf.numpy_function(np.square, [x], x.dtype), x.shape)


def with_numpy(**keys):
    layer = keras.layers.Lambda(through_numpy, output_shape=(1,), name="squares")
    return worked_task([1, 3], lambda: [layer, toy.weight()], **keys)


def with_a_size_from_the_data(**keys):
    def add_up(x):
        return x + tf.reduce_sum(tf.range(x[0, 0] + keras.random.uniform(())))

    layer = keras.layers.Lambda(add_up, output_shape=(1,), name="adds")
    return worked_task([1, 3], lambda: [layer, toy.weight()], **keys)


@pytest.mark.parametrize(
    ("make_task", "culprit"),
    [
        (with_a_size_from_the_data, r"The layer 'adds' \(Lambda\) cannot be compiled with XLA"),
        (with_numpy, r"The layer 'squares' \(Lambda\) cannot be compiled with XLA"),
        (
            lambda **keys: SideBySide({"Hashing": DETERMINISTIC["Hashing"]}, **keys),
            "XLA cannot take text, such as the examples' entry 'words'",
        ),
    ],
)
def test_a_config_that_insists_is_refused(make_task, culprit):
    with pytest.raises(InputError, match=rf"^{culprit}\. Set train\.xla=false\.$"):
        make_setup(make_task(train__xla=True))


def test_an_automatic_choice_is_taken_back(monkeypatch, capsys):
    monkeypatch.setattr("tftrain.engine.training.setup._suits_xla", lambda *_: True)  # As on GPUs.
    assert make_setup(worked_task([1, 3], train__xla="auto")).config.train.xla is True
    setup = make_setup(with_numpy(train__xla="auto"))
    assert "'squares' (Lambda) cannot be compiled with XLA. So" in capsys.readouterr().out
    assert setup.manifest.values["train.xla"] is False
    assert steps_of(setup)[0].outcome.scalars["loss"] == 5


def test_a_layer_that_only_says_so_is_compiled():
    def make_layers():
        layer = toy.weight()
        layer.supports_jit = False
        return [layer]

    setup = make_setup(worked_task([1, 3], make_layers, train__xla=True))
    assert steps_of(setup)[0].outcome.scalars["loss"] == 2


def test_predictions_do_without_it(capsys):
    with evaluator_of(with_numpy(train__xla=True)) as (evaluator, checkpoint):
        assert evaluator(checkpoint).record["mean"] == 5
    assert "So predictions do not use it." in capsys.readouterr().out
