"""Small tasks made of stock Keras layers, as a user would write them. It is also their recipe."""

import time

import keras
import numpy as np
import tensorflow as tf

import tftrain

_FEATURES = 5
_CLASSES = 3


def get_config():
    config = tftrain.default_config("tests.toy:Toy")
    config.data.examples = 40
    config.data.eval_examples = 10
    config.data.broken = (-1,)  # The examples that cannot be read.
    config.data.poisoned = (-1,)  # Those that hold a NaN.
    config.data.seconds = 0.0  # How long it takes to load a training example.
    config.data.eval_seconds = 0.0
    config.model.hidden = 6
    config.train.update(steps=6, batch_size=16, tower_size=4, clip_norm=1.0, deterministic=True)
    config.schedule.name = "constant"
    config.eval.every = 0
    config.log.every = 1
    return config


class Points(tftrain.Split):
    """Random points around one centre for each class. In training they are jittered."""

    def __init__(self, data, training):
        self.data = data
        self.training = training
        self.size = data.examples if training else data.eval_examples

    def __len__(self):
        return self.size

    def name(self, index):
        return f"point{index}.txt"

    def load(self, index, rng):
        time.sleep(self.data.seconds if self.training else self.data.eval_seconds)
        if index in self.data.broken:
            raise tftrain.UnreadableError(f"{self.name(index)}: it is broken")
        label = index % _CLASSES
        point = np.random.default_rng(index).normal(size=_FEATURES) + label
        if self.training:
            point += rng.normal(scale=0.1, size=_FEATURES)
        if index in self.data.poisoned:
            point[0] = np.nan
        return {"x": point.astype(np.float32), "label": label}


class Penalty(keras.Layer):
    """Adds a loss of a hundredth of its input's mean square."""

    def call(self, x):
        self.add_loss(0.01 * keras.ops.mean(keras.ops.cast(x, "float32") ** 2))
        return x


class Toy(tftrain.Task):
    """Classifies `Points`, with one of each kind of layer that has state or adds a loss."""

    def open_split(self, name):
        return Points(self.config.data, training=name == "train")

    def build_model(self):
        layers = keras.layers
        return keras.Sequential(
            [
                keras.Input((_FEATURES,)),
                layers.Dense(self.config.model.hidden, kernel_regularizer="l2", name="body"),
                layers.BatchNormalization(name="norm"),
                layers.Dropout(0.3),
                Penalty(),
                layers.Dense(_CLASSES, name="head", dtype="float32"),
            ]
        )

    def losses(self, model, batch):
        logits = model(batch["x"], training=True)
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits)
        return {"class": tf.reduce_mean(entropy), "size": 0.01 * tf.reduce_mean(logits**2)}, {}

    def predict(self, model, batch):
        return {"logits": model(batch["x"]), "label": batch["label"]}

    def score(self, predictions, split):
        return {
            "top1": np.mean(predictions["logits"].argmax(1) == predictions["label"]),
            "index_sum": predictions["index"].sum(),
            "logit_sum": predictions["logits"].sum(dtype=np.float64),
        }


class Rows(tftrain.Split):
    """Gives every step the same rows, in order, so that a test knows what each tower holds."""

    def __init__(self, rows):
        self.rows = np.array(rows, np.float32).reshape(len(rows), -1)

    def __len__(self):
        return len(self.rows)

    def load(self, index, rng):
        return {"x": self.rows[index]}

    def sampler(self, seed, batch_size, tower_size):
        return lambda step: np.arange(batch_size)


class Worked(Toy):
    """The loss is the mean output of `layers()`. For one `weight`, the gradient is the mean row."""

    def __init__(self, config, rows, layers):
        super().__init__(config)
        self.rows = Rows(rows)
        self.layers = layers

    def open_split(self, name):
        return self.rows

    def build_model(self):
        return keras.Sequential([keras.Input(self.rows.rows.shape[1:]), *self.layers()])

    def losses(self, model, batch):
        outputs = model(batch["x"], training=True)
        return {"mean": tf.reduce_mean(tf.cast(outputs, tf.float32))}, {}

    def predict(self, model, batch):
        return {"y": model(batch["x"])}

    def score(self, predictions, split):
        return {"mean": predictions["y"].mean()}


def weight(**options):
    """Returns a layer named w that sums its inputs, each times a weight that starts at 1."""
    return keras.layers.Dense(1, use_bias=False, kernel_initializer="ones", name="w", **options)
