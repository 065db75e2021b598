"""What the tasks that give each example one class share."""

import abc
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrain import canvas
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import classes_in
from tftrain.outputs import write_by_name, write_classes
from tftrain.task import Arrays, Example, Split, Task
from tftrain.tasks.class_pictures import classification_pictures


class Classifier(Task):
    @abc.abstractmethod
    def find_layout(self) -> Layout:
        """Finds the data set."""

    @abc.abstractmethod
    def probabilities(self, predictions: Arrays) -> np.ndarray:
        """[examples, classes]."""

    @abc.abstractmethod
    def picture(self, example: Example) -> np.ndarray:
        """Of a training or an evaluation example."""

    @functools.cached_property
    def layout(self) -> Layout:
        return self.find_layout()

    def find_classes(self) -> Sequence[str]:
        return self.layout.classes()

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        answers = [self.classes[top] for top in self.probabilities(predictions).argmax(1)]
        write_by_name(folder / "class.json", split, predictions, answers)

    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        write_classes(path, split, predictions, self.probabilities(predictions), self.classes)

    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        def picture_of(row: int) -> np.ndarray:
            return self.picture(split.load(predictions["index"][row], np.random.default_rng(0)))

        scores = self.probabilities(predictions)
        return classification_pictures(scores, predictions["label"], self.classes, picture_of)

    def draw_example(self, example: Example) -> np.ndarray:
        names = (self.classes[number] for number in classes_in(example["label"]))
        return canvas.captioned(self.picture(example), (", ".join(names), canvas.BLACK))
