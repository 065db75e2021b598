"""Classification of point clouds."""

import functools
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain.data.labels.folders import unlabelled
from tftrain.data.labels.layout import Layout
from tftrain.data.point_clouds import describe_resampling
from tftrain.data.roots import data_root
from tftrain.metrics.classification import softmax
from tftrain.models.pointnet import PointClassifier
from tftrain.preprocessing import Preprocessing
from tftrain.task import Arrays, Example, Split, Tensors
from tftrain.tasks.classifier import Classifier
from tftrain.tasks.common import each_view, from_keys, with_scores
from tftrain.tasks.losses import accuracy, softmax_loss
from tftrain.tasks.own_network import TakesOwnNetwork
from tftrain.tasks.points.decode import CLOUD_SUFFIXES
from tftrain.tasks.points.layouts import CloudLayout
from tftrain.tasks.points.pictures import three_views
from tftrain.tasks.points.splits import MIN_RADIUS, Clouds
from tftrain.tasks.points.synthetic import write_solids


class PointsTask(TakesOwnNetwork, Classifier):
    """Gives each point cloud or mesh one class, with PointNet or PointNet++."""

    unit = "clouds"

    @override
    def find_layout(self) -> Layout:
        data = self.config.data
        return CloudLayout(data_root(data, "solids-1", write_solids), data)

    @override
    def open_split(self, name: str) -> Split:
        listing = self.layout.listing(name)
        labels = listing.labels(self.classes)
        if name == "train":
            return Clouds(listing, labels, self.config.data, training=True)
        return Clouds(listing, labels, self.config.data, votes=self._votes)

    @override
    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled(path, CLOUD_SUFFIXES)
        labels = np.zeros(len(listing.items), int)
        return Clouds(listing, labels, self.config.data, votes=self._votes)

    @override
    def build_model(self) -> keras.Model:
        if self._has_own_network:
            return self._own_classifier("points", (self.config.data.points, 3))
        network = from_keys(PointClassifier, self.config.model)
        return network.build(self.config.data.points, len(self.classes))

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        return self.losses_from_outputs(model(batch["points"], training=True), batch)

    def losses_from_outputs(self, outputs: tf.Tensor, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns what `losses` does, from the model's outputs. Extend it to add a loss.

        Args:
            outputs: The logits, [batch, classes].
            batch: "points", [batch, points, 3], and the class number "label".
        """
        loss = softmax_loss(outputs, batch["label"], self.config.train.label_smoothing)
        return {"class": loss}, {"accuracy": accuracy(outputs, batch["label"])}

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        classify = functools.partial(model, training=False)
        if "views" in batch:
            logits = tf.reduce_mean(each_view(classify, batch["views"]), 1)
        else:
            logits = classify(batch["points"])
        return {"logits": logits, "label": batch["label"]}

    @override
    def probabilities(self, predictions: Arrays) -> np.ndarray:
        return softmax(predictions["logits"])

    @override
    def picture(self, example: Example) -> np.ndarray:
        return three_views(example["points"])

    @override
    def serving_example(self) -> Arrays:
        shape = (2, self.config.data.points, 3)
        return {"points": np.random.default_rng(0).standard_normal(shape, np.float32)}

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        """Classifies clouds of any position and scale, by fitting them to the unit sphere first."""
        xyz = inputs["points"] - tf.reduce_mean(inputs["points"], 1, keepdims=True)
        squared_distances = tf.reduce_sum(tf.square(xyz), 2, keepdims=True)
        radius = tf.sqrt(tf.reduce_max(squared_distances, 1, keepdims=True))
        return with_scores(model(xyz / tf.maximum(radius, MIN_RADIUS), training=False))

    @override
    def _preprocessing(self) -> Preprocessing:
        data = self.config.data
        read = (
            "Take x, y and z of each point, at any place and scale, and leave out those that are "
            "not finite. Of a mesh, draw points evenly from its surface."
        )
        sample = describe_resampling(data.points)
        if data.get("sampling") == "first":
            sample["rule"] = "Take the first points. If there are too few, repeat them in order."
        steps: dict[str, dict[str, Any]] = {"read": {"rule": read}, "sample": sample}
        if self._votes > 1:
            steps["combine"] = {
                "votes": self._votes,
                "mean_of": "logits",
                "rule": "Average over as many even rotations about the upright axis as votes.",
            }
        return Preprocessing(steps)

    @override
    def _summarize(self, outcomes: Arrays) -> dict[str, float]:
        metrics = super()._summarize(outcomes)
        # Stored runs may pick their best checkpoint by this name.
        return metrics | {"class_accuracy": metrics["mean_class_accuracy"]}

    @property
    def _votes(self) -> int:
        """The stored config of a user's subclass may lack the key."""
        return self.config.eval.get("votes", 1)
