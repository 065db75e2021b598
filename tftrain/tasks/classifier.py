"""The base class of the tasks that classify whole examples: videos, images and point clouds."""

import abc
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from typing_extensions import override

from tftrain import canvas
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import classes_in
from tftrain.metrics.classification import row_blocks
from tftrain.outputs import write_by_name, write_classes
from tftrain.task import Arrays, Example, Split, Task
from tftrain.tasks.class_pictures import classification_pictures


class Classifier(Task):
    """A task whose examples and predictions have a "label". It writes and draws their classes."""

    @abc.abstractmethod
    def find_layout(self) -> Layout:
        """Finds the data set that the config names."""

    @abc.abstractmethod
    def probabilities(self, predictions: Arrays) -> np.ndarray:
        """Returns each class's probability, [examples, classes], from what `predict` gave."""

    @abc.abstractmethod
    def picture(self, example: Example) -> np.ndarray:
        """Draws a training or an evaluation example, as uint8 [height, width, 3]."""

    @functools.cached_property
    def layout(self) -> Layout:
        """The data set. It is found on first use, so that a run can predict without it."""
        return self.find_layout()

    @override
    def find_classes(self) -> Sequence[str]:
        return self.layout.classes()

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Writes each example's top class to class.json."""
        top_classes, _ = self._top_classes(predictions)
        names = [self.classes[number] for number in top_classes]
        write_by_name(folder / "class.json", split, predictions, names)

    @override
    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        write_classes(path, split, predictions, self.probabilities(predictions), self.classes)

    @override
    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        def picture_of(row: int) -> np.ndarray:
            example = split.load(predictions["index"][row], np.random.default_rng(0))
            return self.picture(example)

        top_classes, scores = self._top_classes(predictions)
        labels = predictions["label"]
        return classification_pictures(top_classes, scores, labels, self.classes, picture_of)

    @override
    def draw_example(self, example: Example) -> np.ndarray:
        names = ", ".join(self.classes[number] for number in classes_in(example["label"]))
        return canvas.captioned(self.picture(example), (names, canvas.BLACK))

    def _top_classes(self, predictions: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Returns each example's likeliest class and its probability, a block at a time."""
        top_classes = []
        scores = []
        for rows in row_blocks(max(predictions.values(), key=np.size)):
            block = {name: values[rows] for name, values in predictions.items()}
            probabilities = self.probabilities(block)
            top_classes.append(probabilities.argmax(axis=1))
            scores.append(probabilities.max(axis=1))
        return np.concatenate(top_classes), np.concatenate(scores)
