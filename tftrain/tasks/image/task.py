"""Image classification with one label or several, and linear probes."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tftrain.canvas import enlarged
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.images.splits import EvaluationImages, TrainingImages
from tftrain.data.labels.folders import unlabelled
from tftrain.data.labels.layout import Layout, data_root
from tftrain.data.transforms import sides
from tftrain.errors import InputError
from tftrain.metrics.classification import sigmoid, single_label_metrics, softmax
from tftrain.metrics.precision import multi_label_metrics
from tftrain.models.image_nets import ImageBackbone, image_classifier, linear_probes
from tftrain.outputs import write_by_name
from tftrain.task import Arrays, Example, Split, Tensors
from tftrain.tasks import losses as objectives
from tftrain.tasks.classifier import Classifier
from tftrain.tasks.common import each_view, from_keys, random_pixels, with_scores
from tftrain.tasks.image.layouts import IGNORED, ImageLayout, MarkedListing
from tftrain.tasks.image.synthetic import write_shapes


class ImageTask(Classifier):
    """Its heads are the probes, or else the one named "class"."""

    unit = "images"
    _detected_multi_label: bool | None = None

    def find_layout(self) -> Layout:
        return ImageLayout(data_root(self.config.data, "shapes-1", write_shapes), self.config.data)

    def open_split(self, name: str) -> Split:
        data, listing = self.config.data, self.layout.listing(name)
        if limit := data[f"{name}_limit"]:
            listing = listing.only(range(min(limit, len(listing.items))))
        has_marks = isinstance(listing, MarkedListing)
        if self._is_multi_label is None:
            assert isinstance(self.layout, ImageLayout)
            self._detected_multi_label = has_marks
            self.layout.multi_label = has_marks  # So that both splits are read the same way.
        if has_marks and not self._is_multi_label:
            raise InputError(
                f"{listing.source} has several labels per image. Set data.multi_label=true."
            )
        labels = listing.labels(self.classes)
        if self._is_multi_label and not has_marks:
            labels = (labels[:, None] == np.arange(len(self.classes))).astype(np.int8)
        if name == "train":
            return TrainingImages(listing, labels, data, self.config.train.mixup)
        return EvaluationImages(listing, labels, data, self.config.eval.crops)

    def build_model(self) -> keras.Model:
        keys, size = self.config.model, sides(self.config.data.crop)
        backbone = from_keys(ImageBackbone, keys)
        if keys.probes:
            return linear_probes(backbone, size, len(self.classes), keys.probes)
        return image_classifier(backbone, size, len(self.classes), keys.dropout)

    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        train, is_multi = self.config.train, self._is_multi_label
        images, labels = batch["image"], batch["label"]
        targets = (
            tf.cast(labels == 1, tf.float32) if is_multi else tf.one_hot(labels, len(self.classes))
        )
        counted = labels != IGNORED
        if train.mixup:
            images, targets = (
                _mixed(tf.cast(x, tf.float32), batch["mix"]) for x in (images, targets)
            )
            counted &= tf.reverse(counted, [0])
        losses, metrics = {}, {}
        for head, logits in _heads(model(images, training=True)).items():
            if is_multi:
                soft = targets * (1 - train.label_smoothing) + train.label_smoothing / 2
                losses[head] = objectives.sigmoid_loss(
                    logits, soft, counted, train.focal_gamma, train.focal_alpha
                )
                continue
            losses[head] = objectives.softmax_loss(logits, targets, train.label_smoothing)
            name = f"{head}/accuracy" if self.config.model.probes else "accuracy"
            metrics[name] = objectives.accuracy(logits, tf.argmax(targets, -1))
        return losses, metrics

    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        views = each_view(lambda images: _heads(model(images, training=False)), batch["views"])
        return {head: tf.reduce_mean(x, 1) for head, x in views.items()} | {"label": batch["label"]}

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        """With probes, the plain names hold the best probe's metrics."""
        measure = multi_label_metrics if self._is_multi_label else single_label_metrics
        probes = self.config.model.probes
        heads = {x: measure(predictions[x], predictions["label"]) for x in probes or ["class"]}
        best = max(heads.values(), key=lambda metrics: next(iter(metrics.values())))
        return best | {f"{x}/{name}": value for x in probes for name, value in heads[x].items()}

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Each image's top class, or with several labels those that are more likely than not."""
        names = np.array(self.classes, object)
        for head in self.config.model.probes or ["class"]:
            logits, is_multi = predictions[head], self._is_multi_label
            answers = [
                names[row > 0].tolist() if is_multi else names[row.argmax()] for row in logits
            ]
            write_by_name(folder / f"{head}.json", split, predictions, answers)

    def probabilities(self, predictions: Arrays) -> np.ndarray:
        """With probes, those of the last one listed."""
        logits = predictions[self._last_head]
        return sigmoid(logits) if self._is_multi_label else softmax(logits)

    def picture(self, example: Example) -> np.ndarray:
        return enlarged(example["image"] if "image" in example else example["views"][0], 128)

    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled(path, IMAGE_SUFFIXES)
        labels = np.zeros(len(listing.items), int)
        return EvaluationImages(listing, labels, self.config.data, self.config.eval.crops)

    def serving_example(self) -> Arrays:
        return {"images": random_pixels(*sides(self.config.data.crop))}

    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        logits = _heads(model(inputs["images"], training=False))[self._last_head]
        return with_scores(logits, bool(self._is_multi_label))

    def _keys_from_data(self) -> dict[str, Any]:
        return {"data.multi_label": self._is_multi_label}

    @property
    def _is_multi_label(self) -> bool | None:
        """What the config says, or else what the first split that was opened has shown."""
        stated = self.config.data.multi_label
        return self._detected_multi_label if stated is None else stated

    @property
    def _last_head(self) -> str:
        return (self.config.model.probes or ["class"])[-1]


def _heads(outputs: tf.Tensor | Tensors) -> Tensors:
    return outputs if isinstance(outputs, dict) else {"class": outputs}


def _mixed(x: tf.Tensor, own_share: tf.Tensor) -> tf.Tensor:
    """Mixes each row with its mirror in the tower, which is as good as a random partner."""
    share = tf.reshape(own_share, [-1] + [1] * (x.shape.rank - 1))
    return share * x + (1 - share) * tf.reverse(x, [0])
