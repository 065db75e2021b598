"""Classification of point clouds."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tftrain.data.labels.folders import unlabelled
from tftrain.data.labels.layout import Layout, data_root
from tftrain.metrics.classification import mean_class_accuracy, single_label_metrics, softmax
from tftrain.models.pointnet import PointClassifier
from tftrain.task import Arrays, Example, Split, Tensors
from tftrain.tasks.classifier import Classifier
from tftrain.tasks.common import from_keys, with_scores
from tftrain.tasks.losses import accuracy, softmax_loss
from tftrain.tasks.points.decode import CLOUD_SUFFIXES
from tftrain.tasks.points.layouts import CloudLayout
from tftrain.tasks.points.pictures import three_views
from tftrain.tasks.points.splits import Clouds
from tftrain.tasks.points.synthetic import write_solids


class PointsTask(Classifier):
    unit = "clouds"

    def find_layout(self) -> Layout:
        return CloudLayout(data_root(self.config.data, "solids-1", write_solids), self.config.data)

    def open_split(self, name: str) -> Split:
        listing = self.layout.listing(name)
        return Clouds(listing, listing.labels(self.classes), self.config.data, name == "train")

    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled(path, CLOUD_SUFFIXES)
        return Clouds(listing, np.zeros(len(listing.items), int), self.config.data)

    def build_model(self) -> keras.Model:
        network = from_keys(PointClassifier, self.config.model)
        return network.build(self.config.data.points, len(self.classes))

    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        logits = model(batch["points"], training=True)
        loss = softmax_loss(logits, batch["label"], self.config.train.label_smoothing)
        return {"class": loss}, {"accuracy": accuracy(logits, batch["label"])}

    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        return {"logits": model(batch["points"], training=False), "label": batch["label"]}

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        known = predictions["logits"], predictions["label"]
        return single_label_metrics(*known) | {"class_accuracy": mean_class_accuracy(*known)}

    def probabilities(self, predictions: Arrays) -> np.ndarray:
        return softmax(predictions["logits"])

    def picture(self, example: Example) -> np.ndarray:
        return three_views(example["points"])

    def serving_example(self) -> Arrays:
        shape = (2, self.config.data.points, 3)
        return {"points": np.random.default_rng(0).standard_normal(shape, np.float32)}

    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        xyz = inputs["points"] - tf.reduce_mean(inputs["points"], 1, keepdims=True)
        radius = tf.sqrt(tf.reduce_max(tf.reduce_sum(tf.square(xyz), 2, True), 1, True))
        return with_scores(model(xyz / tf.maximum(radius, 1e-12), training=False))
