"""What the lidar task needs to know of a layout: its files, its frame and its score."""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.metrics.boxes import Boxes
from tftrain.task import Arrays, Example, Split


class DataSet(abc.ABC):
    """Scans in one layout. It reads no file until it is asked for what the config does not state.

    Examples are in the frame of `tftrain.geometry`. Predictions, and an export's points, are in
    that of the label files.
    """

    def __init__(self, config: ConfigDict) -> None:
        self.config = config

    @property
    @abc.abstractmethod
    def feature_count(self) -> int:
        """How many values a point has besides x, y and z."""

    @abc.abstractmethod
    def find_classes(self) -> Sequence[str]:
        """Returns the classes to detect."""

    @abc.abstractmethod
    def open_split(self, name: str, classes: Sequence[str]) -> Split:
        """Lists "train" or "eval"."""

    @abc.abstractmethod
    def open_inputs(self, path: Path, classes: Sequence[str]) -> Split:
        """Lists scans that need no labels."""

    @abc.abstractmethod
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        """Returns the layout's average precisions."""

    @abc.abstractmethod
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Writes a file for each scan, in the form of its labels and with scores."""

    @abc.abstractmethod
    def draw(self, predictions: Arrays, split: Split) -> np.ndarray:
        """Draws some scans with their true and their found boxes."""

    @abc.abstractmethod
    def draw_example(self, example: Example, classes: Sequence[str]) -> np.ndarray:
        """Draws a training example."""

    @abc.abstractmethod
    def random_points(self, batch_size: int) -> np.ndarray:
        """Returns points that an export might get, [batch, data.points, 3 + features]."""

    @abc.abstractmethod
    def preprocessing_steps(self) -> dict[str, dict[str, Any]]:
        """Says how a scan becomes an export's points, and what its boxes mean."""

    def points_for_model(self, points: tf.Tensor) -> tf.Tensor:
        """Takes an export's points to those of an example."""
        return points

    def boxes_as_labelled(self, boxes: tf.Tensor) -> tf.Tensor:
        """Takes the model's boxes, [..., 7], to those of predictions."""
        return boxes

    def settled_keys(self) -> dict[str, Any]:
        """Returns the values of the keys that were left to the data."""
        return {}

    def lines_for_plan(self) -> Sequence[str]:
        """Says what the model sees."""
        return ()


def detections_in(predictions: Arrays, row: int) -> Boxes:
    """Returns one scan's detections, without padding and boxes that are not finite."""
    boxes = predictions["boxes"][row]
    labels = predictions["classes"][row]
    kept = (labels >= 0) & np.isfinite(boxes).all(1)
    return Boxes(boxes[kept], labels[kept], predictions["scores"][row][kept])


def as_truth(boxes: np.ndarray, labels: np.ndarray) -> Boxes:
    """Returns labelled boxes in the form of detections."""
    return Boxes(boxes, labels, np.ones(len(labels)))
