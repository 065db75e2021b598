"""Compiled models and their data, as a user's module would hold them."""

import keras
import numpy as np

layers = keras.layers


def rows(count=32, seed=0):
    """Returns points, and on which side of a plane each lies."""
    x = np.random.default_rng(seed).normal(size=(count, 4))
    return x, (x[:, 0] + x[:, 1] > 0).astype(np.int64)


def held_out():
    return rows(21, seed=1)


def classifier(optimizer=None, *, noisy=False):
    keras.utils.set_random_seed(0)
    noise = [layers.BatchNormalization(), layers.Dropout(0.2)] if noisy else []
    model = keras.Sequential([keras.Input((4,)), layers.Dense(6, "tanh"), *noise, layers.Dense(2)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or keras.optimizers.RMSprop(0.05), loss, metrics=["accuracy"])
    return model


def noisy_classifier():
    return classifier(noisy=True)


def words_classifier():
    """Has a lookup table, which lives outside the model's variables."""
    keras.utils.set_random_seed(0)
    text = layers.TextVectorization(vocabulary=["good", "bad", "film"], output_sequence_length=3)
    stack = [keras.Input((), dtype="string"), text, layers.Embedding(5, 2), layers.Flatten()]
    model = keras.Sequential([*stack, layers.Dense(1, "sigmoid")])
    model.compile(
        keras.optimizers.SGD(0.5, momentum=0.5), "binary_crossentropy", metrics=["accuracy"]
    )
    return model


def reviews():
    texts = ["good", "bad", "a good film", "a very bad film"] * 4
    return texts, [1, 0, 1, 0] * 4
