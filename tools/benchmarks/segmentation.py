"""A narrow U-Net on generated scenes, whose evaluation gives a Keras metric all its logits."""

from typing import Any

import keras
import numpy as np
from typing_extensions import override

from tftrain import Scorer, Split, Task
from tftrain.task import Arrays, Tensors

_SIDE = 256
_CLASSES = 21
_PATCH = 32
_WIDTHS = (4, 8, 16)


class Scenes(Split):
    """Images of square patches, each as bright as its class's number."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __len__(self) -> int:
        return self._count

    @override
    def load(self, index: int, rng: np.random.Generator) -> dict[str, Any]:
        patches = np.random.default_rng(index).integers(_CLASSES, size=(_SIDE // _PATCH,) * 2)
        mask = patches.repeat(_PATCH, axis=0).repeat(_PATCH, axis=1)
        image = np.stack([mask / _CLASSES] * 3, axis=-1, dtype=np.float32)
        return {"image": image, "mask": mask}


class MeanIoU(Scorer):
    """Keeps only a confusion matrix."""

    def __init__(self) -> None:
        self._metric = keras.metrics.MeanIoU(_CLASSES, sparse_y_pred=False)

    @override
    def add(self, predictions: Arrays) -> None:
        self._metric.update_state(predictions["mask"], predictions["logits"])

    @override
    def result(self) -> dict[str, float]:
        return {"mean_iou": float(self._metric.result())}


class Segmentation(Task):
    """Gives each pixel a class. Its config needs the key `data.examples`."""

    @override
    def open_split(self, name: str) -> Split:
        return Scenes(self.config.data.examples)

    @override
    def build_model(self) -> keras.Model:
        layers = keras.layers
        images = features = keras.Input((_SIDE, _SIDE, 3))
        skips = []
        for width in _WIDTHS[:-1]:
            skips.append(_convolution(features, width))
            features = layers.MaxPooling2D()(skips[-1])
        features = _convolution(features, _WIDTHS[-1])
        for skip in reversed(skips):
            joined = layers.Concatenate()([layers.UpSampling2D()(features), skip])
            features = _convolution(joined, skip.shape[-1])
        return keras.Model(images, layers.Conv2D(_CLASSES, 1)(features))

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        logits = model(batch["image"], training=True)
        loss = keras.losses.sparse_categorical_crossentropy(batch["mask"], logits, from_logits=True)
        return {"class": keras.ops.mean(loss)}, {}

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        return {"logits": model(batch["image"]), "mask": batch["mask"]}

    @override
    def start_scoring(self, split: Split) -> Scorer:
        return MeanIoU()


def _convolution(features: Any, width: int) -> Any:
    return keras.layers.Conv2D(width, 3, padding="same", activation="relu")(features)
