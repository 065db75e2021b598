"""A user's own task, of stock Keras layers and tftrain's public interface alone.

It is also its own recipe. A stored run names it as rings:Rings, so it must stay as it is.
"""

from pathlib import Path

import keras
import numpy as np

import tftrain


def get_config():
    config = tftrain.default_config("rings:Rings")
    config.model.hidden = 8
    config.train.update(batch_size=8, tower_size=4, ema=0.5, deterministic=True)
    return config


class Points(tftrain.Split):
    """Points in the plane, labelled by whether they lie outside a circle."""

    def __init__(self, points, noise=0.0):
        self.points = points
        self.noise = noise

    def __len__(self):
        return len(self.points)

    def load(self, index, rng):
        point = self.points[index]
        noisy = point + rng.normal(scale=self.noise, size=2)
        return {"x": noisy.astype("float32"), "label": int(np.hypot(*point) > 1.2)}


class Rings(tftrain.Task):
    """Reads train.txt and eval.txt below data.root. Without a root, it draws the points."""

    def find_classes(self):
        return ["inside", "outside"]

    def open_split(self, name):
        is_training = name == "train"
        if self.config.data.root:
            points = np.loadtxt(Path(self.config.data.root) / f"{name}.txt")
        else:
            points = np.random.default_rng(0 if is_training else 1).normal(size=(20, 2))
        return Points(points, noise=0.1 if is_training else 0.0)

    def open_inputs(self, path):
        return Points(np.loadtxt(path))

    def build_model(self):
        # No layer is given a name, so the stored variables have the names that tftrain chooses.
        layers = [
            keras.Input((2,)),
            keras.layers.Dense(self.config.model.hidden, "relu", kernel_regularizer="l2"),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.Dropout(0.25),
            keras.layers.Dense(2),
        ]
        return keras.Sequential(layers)

    def losses(self, model, batch):
        logits = model(batch["x"], training=True)
        loss = keras.losses.sparse_categorical_crossentropy(
            batch["label"], logits, from_logits=True
        )
        accuracy = keras.metrics.sparse_categorical_accuracy(batch["label"], logits)
        return {"class": keras.ops.mean(loss)}, {"accuracy": keras.ops.mean(accuracy)}

    def predict(self, model, batch):
        return {"logits": model(batch["x"]), "label": batch["label"]}

    def score(self, predictions, split):
        logits = predictions["logits"]
        return {
            "accuracy": float(np.mean(logits.argmax(1) == predictions["label"])),
            "mean_logit": float(logits.mean()),
        }
