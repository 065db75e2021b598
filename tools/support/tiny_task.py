"""A tiny classifier that reads each image from its file every time. This is also its recipe.

Keras is imported only where it is used, so that loader processes start quickly.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import tftrain
from tftrain.data.images.decode import read_image
from tftrain.task import Arrays, Example, Tensors

_CLASSES = ("disc", "square", "star", "triangle")
_SIDE = 8


def get_config() -> ConfigDict:
    """Returns the recipe. data.root must name a folder that `write_shapes` has filled."""
    config = tftrain.default_config("support.tiny_task:TinyTask")
    config.data.seconds = 0.0  # How long each example waits, to make a run last without work.
    config.train.update(steps=1, batch_size=8, tower_size=4, deterministic=True)
    config.optimizer.update(name="adam", lr=0.01)
    config.eval.batch_size = 8
    return config


class Shapes(tftrain.Split):
    """Random patches of the images in class folders."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self._files = sorted(folder.glob("*/*.png"))
        self._seconds = seconds

    def __len__(self) -> int:
        return len(self._files)

    def load(self, index: int, rng: np.random.Generator) -> Example:
        """Returns a patch and its class."""
        time.sleep(self._seconds)
        file = self._files[index]
        top, left = rng.integers(_SIDE, 2 * _SIDE, size=2)
        patch = read_image(file)[top : top + _SIDE, left : left + _SIDE]
        return {"x": patch.astype(np.float32).ravel(), "label": _CLASSES.index(file.parent.name)}

    def file_of(self, index: int) -> Path:
        """Returns the image's file."""
        return self._files[index]


class TinyTask(tftrain.Task):
    """Has batch norm and dropout, so that a resume has statistics and seeds to get right."""

    def open_split(self, name: str) -> Shapes:
        """Lists train/ or val/."""
        data = self.config.data
        return Shapes(Path(data.root) / ("train" if name == "train" else "val"), data.seconds)

    def build_model(self) -> Any:
        """Returns a linear classifier."""
        import keras

        return keras.Sequential(
            [
                keras.Input((_SIDE * _SIDE * 3,)),
                keras.layers.BatchNormalization(name="norm"),
                keras.layers.Dropout(0.2),
                keras.layers.Dense(len(_CLASSES), name="head"),
            ]
        )

    def losses(self, model: Any, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns the cross-entropy."""
        import keras

        logits = model(batch["x"], training=True)
        entropy = keras.ops.sparse_categorical_crossentropy(
            batch["label"], logits, from_logits=True
        )
        return {"class": keras.ops.mean(entropy)}, {}

    def predict(self, model: Any, batch: Tensors) -> Tensors:
        """Returns the logits and the labels."""
        return {"logits": model(batch["x"]), "label": batch["label"]}

    def score(self, predictions: Arrays, split: tftrain.Split) -> dict[str, float]:
        """Returns the accuracy, and a sum that any missing or altered example would change."""
        logits = predictions["logits"]
        return {
            "top1": float(np.mean(logits.argmax(1) == predictions["label"])),
            "logit_sum": float(logits.sum(dtype=np.float64)),
        }
