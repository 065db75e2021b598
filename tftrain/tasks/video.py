"""Video classification."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras
import tensorflow as tf

from tftrain.data import folders
from tftrain.data.cache import synthetic_data
from tftrain.data.clips import VIDEO_SUFFIXES, ClipSplit
from tftrain.data.synthetic_video import write_moving_shapes
from tftrain.errors import InputError
from tftrain.metrics.classification import single_label_metrics
from tftrain.models.video_resnet import video_resnet
from tftrain.task import Arrays, Split, Task
from tftrain.tasks.objectives import accuracy, softmax_loss

Tensors = dict[str, tf.Tensor]


class VideoTask(Task):
    unit = "clips"

    def find_classes(self) -> Sequence[str]:
        return self._listing("train").classes()

    def open_split(self, name: str) -> Split:
        return ClipSplit(self._listing(name), self.classes, self.config.data, name == "train")

    def build_model(self) -> keras.Model:
        model = self.config.model
        return video_resnet(len(self.classes), model.depth, model.width, model.norm, model.dropout)

    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        logits = model(batch["clip"], training=True)
        loss = softmax_loss(logits, batch["label"], self.config.train.label_smoothing)
        return {"class": loss}, {"accuracy": accuracy(logits, batch["label"])}

    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        return {"logits": model(batch["clip"], training=False), "label": batch["label"]}

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        return single_label_metrics(predictions["logits"], predictions["label"])

    @functools.cached_property
    def _root(self) -> Path:
        data = self.config.data
        if data.synthetic and not (data.root or data.train):
            return synthetic_data("moving-shapes-1", write_moving_shapes)
        return folders.existing_root(data.root)

    def _listing(self, split: str) -> folders.Listing:
        own = self.config.data[split]
        folder = self._root / own if own else folders.split_folder(self._root, split)
        if folder is None or not folder.is_dir():
            raise InputError(f"{self._root} has no {split} split.")
        return folders.class_folders(folder, VIDEO_SUFFIXES)
