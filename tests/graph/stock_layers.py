"""A use of every layer in `keras.layers`, and a task that trains many of them side by side."""

import dataclasses
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import tftrain
from tests.configs import make_config
from tftrain.weights.names import named_layers

ROWS = 8
WORDS = ["ant", "bee", "cat", "dog", "eel"]

_rng = np.random.default_rng(0)
INPUTS = {
    "vector": _rng.normal(size=(ROWS, 4)).astype("float32"),
    "sequence": _rng.normal(size=(ROWS, 4, 2)).astype("float32"),
    "image": _rng.uniform(0.1, 0.9, size=(ROWS, 4, 4, 3)).astype("float32"),
    "volume": _rng.normal(size=(ROWS, 2, 4, 4, 2)).astype("float32"),
    "volumes": _rng.normal(size=(ROWS, 2, 2, 2, 2, 1)).astype("float32"),
    "sound": _rng.normal(size=(ROWS, 32)).astype("float32"),
    "tokens": _rng.integers(1, 5, size=(ROWS, 4)) * (np.arange(4) <= np.arange(ROWS)[:, None] % 4),
    "words": _rng.choice(WORDS, size=(ROWS, 2)),
    "text": np.array([" ".join(words) for words in _rng.choice(WORDS, size=(ROWS, 3))]),
}
_READOUT = _rng.normal(scale=0.2, size=(512, 1)).astype("float32")
_OF_AXES = {1: "sequence", 2: "image", 3: "volume"}
_UNIT_RANGE = {"value_range": (0, 1)}


@dataclasses.dataclass(frozen=True)
class Use:
    """Which of `INPUTS` a layer gets, how it is made, and how it is called."""

    input: str
    make: Callable[[], keras.Layer]
    call: Callable = lambda layer, x: layer(x)
    is_augmentation: bool = False  # It comes before all weights, so nothing needs its gradient.

    @property
    def has_gradient(self):
        return INPUTS[self.input].dtype.kind == "f" and not self.is_augmentation


def _plain(input_name, class_name, *args, call=Use.call, **kwargs):
    """Returns the entry for a layer whose arguments hold no other layer."""
    return {class_name: Use(input_name, lambda: getattr(layers, class_name)(*args, **kwargs), call)}


def _augmentation(class_name, *args, **kwargs):
    (use,) = _plain("image", class_name, *args, **kwargs).values()
    return {class_name: dataclasses.replace(use, is_augmentation=True)}


def _each_rank(pattern, *args, **kwargs):
    uses = {}
    for axes, input_name in _OF_AXES.items():
        uses |= _plain(input_name, pattern.format(f"{axes}D"), *args, **kwargs)
    return uses


def _chain(input_name, make_layers):
    return Use(input_name, lambda: keras.Sequential(make_layers()))


def _on_a_pair(layer, x):
    return layer([x, ops.sin(x)])


def _on_itself(layer, x):
    return layer(x, x)


def _twice(layer, x):
    return layer(ops.sin(layer(x)))


def _on_boxes(layer, x):
    boxes = {"boxes": ops.reshape(x, (-1, 2, 4)), "labels": x[:, :2, 0]}
    return layer({"images": x[..., None], "bounding_boxes": boxes})["bounding_boxes"]["boxes"]


def _masked_embedding():
    return layers.Embedding(5, 3, mask_zero=True)


def _adapted(layer, input_name):
    layer.adapt(tf.constant(INPUTS[input_name]))
    return layer


class Centered(layers.Dense):
    """Assigns to its own trained kernel before it uses it, and counts its training calls."""

    def build(self, input_shape):
        super().build(input_shape)
        self.calls = self.add_weight((), "zeros", "int32", trainable=False, name="calls")

    def call(self, x, training=None):
        if training:
            self.kernel.assign(self.kernel - ops.mean(self.kernel))
            self.calls.assign_add(1)
        return super().call(x) * ops.cast(self.calls + 1, "float32") / 4


class Branching(layers.Dense):
    """Has Python's control flow on tensors, in the way that Keras's guides give."""

    @tf.function
    def call(self, x):
        y = super().call(x)
        if tf.reduce_sum(x * x) > 0:
            y = 2 * y + self.bias
        for _ in tf.range(2):
            y = tf.sin(y)
        return y


def _with_lora():
    layer = layers.Dense(3)
    layer.build((None, 4))
    layer.enable_lora(2)
    return layer


DETERMINISTIC = {
    **_plain("vector", "Activation", "gelu"),
    **_plain("vector", "ActivityRegularization", l1=0.1, l2=0.2),
    **_plain("vector", "BatchNormalization", momentum=0.5),
    **_plain("vector", "Dense", 3, kernel_regularizer="l2", kernel_constraint="unit_norm"),
    **_plain("vector", "Discretization", [-1.0, 0.0, 1.0]),
    **_plain("vector", "EinsumDense", "ab,bc->ac", 3, bias_axes="c"),
    **_plain("vector", "ELU"),
    **_plain("vector", "GroupNormalization", 2),
    **_plain("vector", "Identity"),
    **_plain("vector", "Lambda", ops.square),
    **_plain("vector", "LayerNormalization"),
    **_plain("vector", "LeakyReLU"),
    **_plain("vector", "PReLU"),
    **_plain("vector", "ReLU"),
    **_plain("vector", "RepeatVector", 2),
    **_plain("vector", "Rescaling", 2.0, 1.0),
    **_plain("vector", "Reshape", (2, 2)),
    **_plain("vector", "RMSNormalization"),
    **_plain("vector", "Softmax"),
    **_plain("vector", "TernaryDense", 3),
    **_plain("vector", "UnitNormalization"),
    **_plain("vector", "Add", call=_on_a_pair),
    **_plain("vector", "Average", call=_on_a_pair),
    **_plain("vector", "Concatenate", call=_on_a_pair),
    **_plain("vector", "Dot", 1, call=_on_a_pair),
    **_plain("vector", "Maximum", call=_on_a_pair),
    **_plain("vector", "Minimum", call=_on_a_pair),
    **_plain("vector", "Multiply", call=_on_a_pair),
    **_plain("vector", "Subtract", call=_on_a_pair),
    **_plain("sequence", "AdditiveAttention", call=_on_a_pair),
    **_plain("sequence", "Attention", use_scale=True, call=_on_a_pair),
    **_plain("sequence", "GroupQueryAttention", 2, 2, 1, call=_on_itself),
    **_plain("sequence", "MultiHeadAttention", 2, 2, call=_on_itself),
    **_plain("sequence", "DepthwiseConv1D", 2),
    **_plain("sequence", "Flatten"),
    **_plain("sequence", "MaxNumBoundingBoxes", 3, bounding_box_format="xyxy", call=_on_boxes),
    **_plain("sequence", "Permute", (2, 1)),
    **_plain("sequence", "SeparableConv1D", 2, 2),
    **_augmentation("AutoContrast", **_UNIT_RANGE),
    **_plain("image", "CenterCrop", 2, 2),
    **_augmentation("ContrastLimitedAdaptiveHistogramEqualization", (0, 1), 4.0, (2, 2)),
    **_plain("image", "DepthwiseConv2D", 2),
    **_augmentation("Equalization", bins=4, **_UNIT_RANGE),
    **_plain("image", "Resizing", 3, 3),
    **_plain("image", "SeparableConv2D", 2, 2),
    **_each_rank("AdaptiveAveragePooling{}", 2),
    **_each_rank("AdaptiveMaxPooling{}", 2),
    **_each_rank("AveragePooling{}", 2),
    **_each_rank("Conv{}", 2, 2),
    **_each_rank("Conv{}Transpose", 2, 2),
    **_each_rank("GlobalAveragePooling{}"),
    **_each_rank("GlobalMaxPooling{}"),
    **_each_rank("MaxPooling{}", 2),
    **_each_rank("UpSampling{}"),
    **_each_rank("ZeroPadding{}"),
    **_plain("sequence", "Cropping1D"),
    **_plain("image", "Cropping2D", 1),
    **_plain("volume", "Cropping3D", (0, 1, 1)),
    **_plain("image", "ConvLSTM1D", 1, 2),
    **_plain("volume", "ConvLSTM2D", 1, 2, unroll=True),
    **_plain("volumes", "ConvLSTM3D", 1, 2, unroll=True),
    **_plain("sequence", "GRU", 2),
    **_plain("sound", "MelSpectrogram", 16, 8, num_mel_bins=3),
    **_plain("sound", "STFTSpectrogram", "log", 16, 8, call=lambda layer, x: layer(x[..., None])),
    **_plain("tokens", "CategoryEncoding", 5, "count"),
    **_plain("tokens", "IntegerLookup", vocabulary=[3, 1]),
    **_plain("tokens", "HashedCrossing", 4, call=lambda layer, x: layer((x[:, 0], x[:, 1]))),
    **_plain("tokens", "ReversibleEmbedding", 5, 2, call=lambda f, x: f(f(x), reverse=True)),
    **_plain("words", "Hashing", 4),
    **_plain("words", "StringLookup", vocabulary=WORDS[:3]),
    "Normalization": Use("vector", lambda: _adapted(layers.Normalization(), "vector")),
    "Pipeline": Use("image", lambda: layers.Pipeline([layers.Rescaling(2.0)])),
    "SpectralNormalization": Use(
        "vector", lambda: layers.SpectralNormalization(layers.Dense(3, kernel_regularizer="l2"))
    ),
    "StackedRNNCells": Use(
        "sequence", lambda: layers.RNN([layers.SimpleRNNCell(2), layers.GRUCell(2)], unroll=True)
    ),
    "TextVectorization": Use(
        "text", lambda: _adapted(layers.TextVectorization(output_sequence_length=4), "text")
    ),
    "TimeDistributed": Use("sequence", lambda: layers.TimeDistributed(layers.BatchNormalization())),
    "tf_idf": Use("text", lambda: _adapted(layers.TextVectorization(output_mode="tf_idf"), "text")),
    "assigning": Use("vector", lambda: Centered(3)),
    "autograph": Use("vector", lambda: Branching(3)),
    "lora": Use("vector", _with_lora),
    "renorm": Use("vector", lambda: layers.BatchNormalization(renorm=True)),
    "shared_dense": Use("vector", lambda: layers.Dense(4, activity_regularizer="l2"), _twice),
    "shared_batch_norm": Use("vector", lambda: layers.BatchNormalization(momentum=0.5), _twice),
    "shared_spectral": Use("vector", lambda: layers.SpectralNormalization(layers.Dense(4)), _twice),
    "masked_lstm": _chain(
        "tokens", lambda: [_masked_embedding(), layers.LSTM(2, return_sequences=True)]
    ),
    "masked_batch_norm": _chain(
        "tokens", lambda: [_masked_embedding(), layers.BatchNormalization(momentum=0.5)]
    ),
    "masked_bidirectional": _chain(
        "sequence",
        lambda: [
            layers.ReLU(),
            layers.Masking(),
            layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True, unroll=True)),
        ],
    ),
}

RANDOM = {
    **_plain("vector", "AlphaDropout", 0.5),
    **_plain("vector", "Dropout", 0.5),
    **_plain("vector", "GaussianDropout", 0.5),
    **_plain("vector", "GaussianNoise", 0.5),
    **_each_rank("SpatialDropout{}", 0.5),
    **_augmentation("AugMix", num_chains=1, chain_depth=1, all_ops=False, **_UNIT_RANGE),
    **_augmentation("CutMix"),
    **_augmentation("MixUp"),
    **_augmentation("Mosaic"),
    **_augmentation("RandomBrightness", 0.5, **_UNIT_RANGE),
    **_augmentation("RandomColorDegeneration", 0.5, **_UNIT_RANGE),
    **_augmentation("RandomColorJitter", brightness_factor=0.5, **_UNIT_RANGE),
    **_augmentation("RandomContrast", 0.5, **_UNIT_RANGE),
    **_augmentation("RandomCrop", 2, 2),
    **_augmentation("RandomErasing", scale=(0.2, 0.5), **_UNIT_RANGE),
    **_augmentation("RandomFlip"),
    **_augmentation("RandomGaussianBlur", **_UNIT_RANGE),
    **_augmentation("RandomGrayscale"),
    **_augmentation("RandomHue", 0.5, **_UNIT_RANGE),
    **_augmentation("RandomInvert", **_UNIT_RANGE),
    **_augmentation("RandomPerspective"),
    **_augmentation("RandomPosterization", (1, 7), **_UNIT_RANGE),
    **_augmentation("RandomRotation", 0.5),
    **_augmentation("RandomSaturation", 0.5, **_UNIT_RANGE),
    **_augmentation("RandomSharpness", 0.5, **_UNIT_RANGE),
    **_augmentation("RandomShear", 0.5, 0.5),
    **_augmentation("RandomTranslation", 0.5, 0.5),
    **_augmentation("RandomZoom", 0.5),
    **_augmentation("Solarization", 0.5, 0.5, **_UNIT_RANGE),
    "attention_dropout": Use(
        "sequence", lambda: layers.MultiHeadAttention(1, 2, dropout=0.5), _on_itself
    ),
    "recurrent_dropout": Use(
        "sequence", lambda: layers.SimpleRNN(2, dropout=0.5, recurrent_dropout=0.5)
    ),
}

# These take longer to trace than all the others together.
LARGE_RANDOM = {
    **_augmentation("RandAugment", num_ops=1, **_UNIT_RANGE),
    **_augmentation("RandomElasticTransform", **_UNIT_RANGE),
}


class Branch(keras.Layer):
    """Turns a layer's output into one number for each example, in a way that every entry moves."""

    def __init__(self, name, use):
        super().__init__(name=name)
        self.use = use
        self.layer = use.make()
        self.built = True  # Or Keras would trace the call, only to build what its first run builds.

    def call(self, x):
        outputs = tf.cast(self.use.call(self.layer, x), tf.float32)
        outputs = tf.reshape(outputs, (ops.shape(x)[0], -1))
        return outputs @ tf.slice(_READOUT, [0, 0], [ops.shape(outputs)[1], 1])


class Branches(keras.Model):
    """Gives a number for each example and branch. A branch's gain takes in its input's gradient."""

    def __init__(self, uses):
        super().__init__()
        self.branches = [Branch(name, use) for name, use in uses.items()]
        self.gains = self.add_weight((len(uses),), "ones", name="gains")
        self.bias = self.add_weight((), "zeros", name="bias")  # Every model needs some gradient.
        self.built = True

    def call(self, inputs, training=None):  # `fit` passes it only if it is named here.
        outputs = []
        for branch, gain in zip(self.branches, tf.unstack(self.gains), strict=True):
            x = inputs[branch.use.input]
            outputs.append(branch(x * gain if branch.use.has_gradient else x))
        return tf.sin(tf.concat(outputs, 1)) + self.bias


class ArrayRows(tftrain.Split):
    """Gives every step the first rows of some named arrays."""

    def __init__(self, arrays):
        self.arrays = arrays

    def __len__(self):
        return len(next(iter(self.arrays.values())))

    def load(self, index, rng):
        return {name: array[index] for name, array in self.arrays.items()}

    def sampler(self, seed, batch_size, tower_size):
        return lambda step: np.arange(batch_size)


class SideBySide(tftrain.Task):
    """Trains a `Branch` for each use, with plain SGD. Each has a loss under its name."""

    def __init__(self, uses, **keys):
        defaults = {
            "train__steps": 3,
            "train__batch_size": ROWS,
            "train__tower_size": ROWS // 2,
            "train__clip_norm": 0,
            "optimizer__lr": 0.05,
            "optimizer__momentum": 0,
        }
        super().__init__(make_config(**defaults | keys))
        self.uses = uses
        self.output_names = list(uses)
        self.arrays = {use.input: INPUTS[use.input] for use in uses.values()}

    def open_split(self, name):
        return ArrayRows(self.arrays)

    def inputs(self, batch):
        return {name: batch[name] for name in self.arrays}

    def build_model(self):
        model = Branches(self.uses)
        size = self.config.train.tower_size
        model({name: tf.constant(array[:size]) for name, array in self.arrays.items()})
        return model

    def losses(self, model, batch):
        means = tf.reduce_mean(model(self.inputs(batch), training=True), 0)
        return dict(zip(self.output_names, tf.unstack(means), strict=True)), {}

    def predict(self, model, batch):
        return {"outputs": model(self.inputs(batch), training=False)}

    def serving_example(self):
        return {name: array[:2] for name, array in self.arrays.items()}

    def score(self, predictions, split):
        return {"mean": predictions["outputs"].mean()}


class Application(SideBySide):
    """Trains a network of `keras.applications` from random weights, on images of 64 by 64."""

    def __init__(self, name, *, has_dropout, **keys):
        super().__init__({}, **{"train__steps": 5, "optimizer__lr": 0.01} | keys)
        self.name = name
        self.has_dropout = has_dropout
        self.output_names = ["first", "second"]
        images = np.random.default_rng(0).uniform(0, 255, (ROWS, 64, 64, 3))
        self.arrays = {"image": images.astype("float32")}

    def inputs(self, batch):
        return batch["image"]

    def build_model(self):
        make = getattr(keras.applications, self.name)
        shape = self.arrays["image"].shape[1:]
        model = make(weights=None, input_shape=shape, classes=2, classifier_activation=None)
        for layer in model.layers:
            if isinstance(layer, layers.Dropout) and not self.has_dropout:
                layer.rate = 0.0
        return model


def classes_in(uses):
    """Returns the classes of the layers that some uses make, with those of the layers inside."""
    return {type(layer) for use in uses.values() for layer in named_layers(use.make()).values()}
