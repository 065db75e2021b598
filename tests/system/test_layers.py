"""A model with text, lookup tables, derived state and a metric, through every command."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests import helpers, toy
from tests.configs import make_config
from tests.graph.stock_layers import ArrayRows
from tftrain import api
from tftrain.rundir.checkpoint import MODEL, section
from tftrain.weights.names import named_weights

# Each is longer than all before it, and only its last word tells its class.
TEXTS = np.array(["film " * number + ["bad", "good"][number % 2] for number in range(10)])


class Counting(keras.Layer):
    """Counts the words that it is given."""

    def __init__(self):
        super().__init__()
        self.words = keras.metrics.Sum(name="words")

    def call(self, counts):
        self.words.update_state(counts)
        return counts


class Reviews(ArrayRows):
    sampler = toy.Points.sampler  # Shuffled, so that a resume starts from another tower.


class Reader(toy.Toy):
    def open_split(self, name):
        return Reviews({"x": TEXTS, "label": np.arange(len(TEXTS)) % 2})

    def build_model(self):
        words = layers.TextVectorization(output_mode="count", vocabulary=["good", "bad", "film"])
        norm = layers.Normalization(name="norm")
        head = layers.SpectralNormalization(layers.Dense(2))
        return keras.Sequential([keras.Input((), dtype="string"), words, Counting(), norm, head])

    def serving_example(self):
        return {"x": TEXTS[-2:], "label": np.arange(2)}


def test_it_starts_from_a_file_resumes_evaluates_and_exports(tmp_path):
    keys = {"task": f"{__name__}:Reader", "train__batch_size": 4, "train__tower_size": 2}
    model = Reader(make_config(**keys)).build_model()
    model.get_layer("norm").adapt(model.layers[0](TEXTS))
    model.save_weights(tmp_path / "adapted.weights.h5")
    keys |= {"init__weights": tmp_path / "adapted.weights.h5", "eval__batch_size": 4}

    whole = helpers.train(tmp_path / "whole", **keys, train__steps=4, eval__every=4)
    resumed = helpers.train(tmp_path / "resumed", **keys, train__steps=2)
    helpers.train(resumed, **keys, train__steps=4, devices=2)
    helpers.assert_same_state(helpers.state(resumed), helpers.state(whole))

    weights = section(helpers.state(whole), MODEL)
    for name, variable in named_weights(model).items():
        variable.assign(weights[name])
    expected = model(tf.constant(TEXTS)).numpy()
    (record,) = helpers.records(whole, "eval")
    assert record["words"] == sum(len(text.split()) for text in TEXTS)
    assert record["logit_sum"] == pytest.approx(expected.sum(), abs=1e-5)
    assert helpers.column(whole, "metric/words") == helpers.column(resumed, "metric/words")

    np.testing.assert_allclose(api.load_model(whole)(tf.constant(TEXTS)), expected, atol=1e-6)
    api.export(whole, "savedmodel", tmp_path / "export")
    served = tf.saved_model.load(str(tmp_path / "export")).signatures["serving_default"]
    np.testing.assert_allclose(served(x=tf.constant(TEXTS))["logits"], expected, atol=1e-6)
