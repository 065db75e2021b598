import keras

from tftrain.weights.names import named_weights


class Pair(keras.Model):
    def __init__(self, reverse):
        super().__init__()
        for name in sorted(["left", "right"], reverse=reverse):
            setattr(self, name, keras.layers.Dense(len(name), use_bias=False))

    def call(self, x):
        return self.left(x), self.right(x)


def test_nested_models_with_equal_layer_names_get_different_names():
    x = keras.Input((2,))
    first, second = (keras.Sequential([keras.layers.Dense(2, name="fc")]) for _ in range(2))
    model = keras.Model(x, keras.layers.Dense(1)(second(first(first(x)))))
    assert [name for name in named_weights(model) if name.endswith("kernel")] == [
        "sequential/fc/kernel",
        "sequential_1/fc/kernel",
        "dense/kernel",
    ]


def test_names_do_not_depend_on_build_order_or_on_earlier_models():
    for reverse in (False, True):
        model = Pair(reverse)
        model(keras.ops.ones((1, 2)))
        shapes = {name: tuple(weight.shape) for name, weight in named_weights(model).items()}
        assert shapes == {"left/kernel": (2, 4), "right/kernel": (2, 5)}


def test_wrapped_recurrent_layers_keep_their_names():
    def names():
        layer = keras.layers.Bidirectional(keras.layers.LSTM(2))
        return list(named_weights(keras.Sequential([keras.Input((3, 2)), layer])))

    assert names() == names()
    assert len(names()) == 6
