"""Image classification with one label or several, and linear probes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain.canvas import resized_to_height
from tftrain.data.images.listing import unlabelled_images
from tftrain.data.images.splits import EvaluationImages, TrainingImages
from tftrain.data.labels.layout import Layout
from tftrain.data.roots import data_root
from tftrain.data.transforms import sides
from tftrain.metrics.classification import accuracy_and_loss, outcomes_of, sigmoid, softmax
from tftrain.metrics.precision import multi_label_metrics
from tftrain.models.image_nets import image_classifier, linear_probes
from tftrain.outputs import write_by_name
from tftrain.preprocessing import Preprocessing
from tftrain.task import Arrays, Example, Split, Tensors
from tftrain.tasks.backbones import TakesBackbone
from tftrain.tasks.common import each_view, random_pixels, with_scores
from tftrain.tasks.image.layouts import ImageLayout
from tftrain.tasks.image.synthetic import write_shapes
from tftrain.tasks.losses import accuracy, softmax_loss
from tftrain.tasks.mixing import mixed_pixels, mixed_targets, mixing_for
from tftrain.tasks.multi_label import TakesSeveralLabels
from tftrain.tasks.views import Views, for_images

_ONLY_HEAD = "class"
_PICTURE_HEIGHT = 128


class ImageTask(TakesBackbone, TakesSeveralLabels):
    """Classifies images, with one label each or several.

    The model has a head for each of `model.probes`, or else the one head "class". Losses and
    predictions go by the names of the heads.
    """

    unit = "images"

    @override
    def find_layout(self) -> Layout:
        data = self.config.data
        return ImageLayout(data_root(data, "shapes-1", write_shapes), data)

    @override
    def open_split(self, name: str) -> Split:
        data = self.config.data
        listing = self.layout.listing(name)
        limit = data[f"{name}_limit"]
        if limit:
            listing = listing.only(range(min(limit, len(listing.items))))
        labels = self._labels_of(listing)
        if name == "train":
            split = TrainingImages(listing, labels, data)
            split.mixing = mixing_for(self, kept=["mixup"])
            return split
        return EvaluationImages(listing, labels, data, self.config.eval.crops)

    @override
    def build_model(self) -> keras.Model:
        keys = self.config.model
        size = sides(self.config.data.crop)
        if self._has_own_network:
            return self._own_classifier("images", (*size, 3))
        backbone = self._backbone((*size, 3), needs_maps=bool(keys.probes))
        if keys.probes:
            return linear_probes(backbone, size, len(self.classes), keys.probes)
        return image_classifier(backbone, size, len(self.classes), keys.dropout)

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        images = mixed_pixels(batch["image"], batch)
        return self.losses_from_outputs(model(images, training=True), batch)

    def losses_from_outputs(self, outputs: Any, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns what `losses` does, from the model's outputs. Extend it to add a loss.

        Args:
            outputs: The logits, [batch, classes]. With `model.probes`, a dict of them by stage.
            batch: "image" and "label", which is a class number, or with several labels a row of 1,
                0 and -1 for present, absent and ignored. With mixup or CutMix, the model saw the
                share "mix" of image `i`, and the rest of image `-1 - i`.
        """
        train = self.config.train
        losses = {}
        metrics = {}
        for head, logits in _by_head(outputs).items():
            if self._is_multi_label:
                losses[head] = self._sigmoid_loss(
                    logits, batch, train.focal_gamma, train.focal_alpha
                )
            else:
                targets = mixed_targets(tf.one_hot(batch["label"], len(self.classes)), batch)
                losses[head] = softmax_loss(logits, targets, train.label_smoothing)
                name = f"{head}/accuracy" if self.config.model.probes else "accuracy"
                metrics[name] = accuracy(logits, tf.argmax(targets, -1))
        return losses, metrics

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        """Returns the "label", and each head's logits as a mean over the crops."""
        per_view = each_view(lambda images: _by_head(model(images, training=False)), batch["views"])
        means = {head: tf.reduce_mean(logits, 1) for head, logits in per_view.items()}
        return means | {"label": batch["label"]}

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Writes HEAD.json with each image's top class, or all that are more likely than not."""
        names = np.array(self.classes, object)
        for head in self._heads:
            if self._is_multi_label:
                predicted = self._likely_classes(predictions[head] > 0)
            else:
                predicted = names[predictions[head].argmax(axis=1)].tolist()
            write_by_name(folder / f"{head}.json", split, predictions, predicted)

    @override
    def probabilities(self, predictions: Arrays) -> np.ndarray:
        """Returns those of the last head, which is also the one that is exported."""
        logits = predictions[self._heads[-1]]
        return sigmoid(logits) if self._is_multi_label else softmax(logits)

    @override
    def picture(self, example: Example) -> np.ndarray:
        image = example["image"] if "image" in example else example["views"][0]
        return resized_to_height(image, _PICTURE_HEIGHT)

    @override
    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled_images(path, self.config.data)
        labels = np.zeros(len(listing.items), int)
        return EvaluationImages(listing, labels, self.config.data, self.config.eval.crops)

    @override
    def serving_example(self) -> Arrays:
        return {"images": random_pixels(*sides(self.config.data.crop))}

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        logits = _by_head(model(inputs["images"], training=False))[self._heads[-1]]
        return with_scores(logits, multi_label=bool(self._is_multi_label))

    @override
    def _preprocessing(self) -> Preprocessing:
        views = Views.of(self.config.data, self.config.eval.crops)
        return for_images(views, multi_label=bool(self._is_multi_label))

    @override
    def _outcomes(self, predictions: Arrays) -> Arrays:
        labels = predictions["label"]
        outcomes = {"label": labels}
        for head in self._heads:
            logits = predictions[head]
            # Average precision ranks all images for each class, and so needs every logit.
            outcomes[head] = logits if self._is_multi_label else outcomes_of(logits, labels)
        return outcomes

    @override
    def _summarize(self, outcomes: Arrays) -> dict[str, float]:
        """Returns the best head's metrics, and then each probe's as "PROBE/METRIC"."""
        by_head = {}
        for head in self._heads:
            if self._is_multi_label:
                by_head[head] = multi_label_metrics(outcomes[head], outcomes["label"])
            else:
                by_head[head] = accuracy_and_loss(outcomes[head])
        headline = "map" if self._is_multi_label else "top1"
        best_head = max(by_head, key=lambda head: by_head[head][headline])
        metrics = dict(by_head[best_head])
        for probe in self.config.model.probes:
            for name, value in by_head[probe].items():
                metrics[f"{probe}/{name}"] = value
        return metrics

    @override
    def _keys_from_data(self) -> dict[str, Any]:
        return super()._keys_from_data() | {"data.multi_label": self._is_multi_label}

    @property
    def _heads(self) -> Sequence[str]:
        return self.config.model.probes or [_ONLY_HEAD]


def _by_head(outputs: tf.Tensor | Tensors) -> Tensors:
    return outputs if isinstance(outputs, dict) else {_ONLY_HEAD: outputs}
