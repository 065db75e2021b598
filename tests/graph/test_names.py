"""The names under which checkpoints store a model's variables."""

import keras
import pytest

from tftrain.weights.names import named_layers, named_weights

pytestmark = pytest.mark.quick


class LeftAndRight(keras.Model):
    def __init__(self, order):
        super().__init__()
        for name in order:
            setattr(self, name, keras.layers.Dense(len(name), use_bias=False))

    def call(self, x):
        return self.left(x), self.right(x)


def test_nested_models_with_equal_layer_names_get_different_names():
    shared = keras.Sequential([keras.layers.Dense(2, name="fc")])
    other = keras.Sequential([keras.layers.Dense(2, name="fc")])
    inputs = keras.Input((2,))
    features = other(shared(shared(inputs)))
    model = keras.Model(inputs, keras.layers.Dense(1)(features))
    kernels = [name for name in named_weights(model) if name.endswith("kernel")]
    assert kernels == ["sequential/fc/kernel", "sequential_1/fc/kernel", "dense/kernel"]


def test_names_do_not_depend_on_build_order_or_on_earlier_models():
    for order in (["left", "right"], ["right", "left"]):
        model = LeftAndRight(order)
        model(keras.ops.ones((1, 2)))
        shapes = {name: tuple(weight.shape) for name, weight in named_weights(model).items()}
        assert shapes == {"left/kernel": (2, 4), "right/kernel": (2, 5)}


def test_layers_in_containers_go_by_their_keys_unless_they_have_names():
    holder = keras.Layer()
    holder.blocks = [keras.layers.Dense(1), keras.layers.Dense(1, name="given")]
    holder.heads = {"box": keras.layers.Dense(1)}
    assert list(named_layers(holder)) == ["", "blocks_0/", "given/", "heads_box/"]


def test_unnamed_weights_are_numbered_within_their_layer():
    for _ in range(2):
        layer = keras.Layer()
        layer.add_weight(shape=(1,))
        layer.add_weight(shape=(1,))
        assert list(named_weights(layer)) == ["variable", "variable_1"]


def test_wrapped_recurrent_layers_go_by_their_direction():
    for _ in range(2):
        layer = keras.layers.Bidirectional(keras.layers.LSTM(2))
        layer.build((None, 3, 2))
        assert list(named_weights(layer)) == [
            "forward_lstm/cell/kernel",
            "forward_lstm/cell/recurrent_kernel",
            "forward_lstm/cell/bias",
            "backward_lstm/cell/kernel",
            "backward_lstm/cell/recurrent_kernel",
            "backward_lstm/cell/bias",
        ]
