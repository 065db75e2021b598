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
from tftrain.data.labels.splits import LabelledSplit
from tftrain.metrics.classification import accuracy_and_loss, outcomes_of, row_blocks
from tftrain.outputs import write_by_name, write_classes
from tftrain.symptoms import Symptom, loss_at_chance
from tftrain.task import Arrays, Example, Rows, Scorer, Split, Task
from tftrain.tasks.class_pictures import classification_pictures
from tftrain.tasks.common import is_users_method


class Classifier(Task):
    """A task whose examples and predictions have a "label". It scores, writes and draws classes.

    It reduces each batch to a few numbers an example, so memory does not grow with the classes. A
    subclass that overrides `score`, `draw` or `probabilities` gets all predictions instead.
    """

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
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        return self._summarize(self._outcomes(predictions))

    @override
    def start_scoring(self, split: Split) -> Scorer:
        if self._needs_all_rows():
            return super().start_scoring(split)
        return _OutcomeScorer(self, split)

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
        return self._pictures(self._answers(predictions), split)

    @override
    def draw_example(self, example: Example) -> np.ndarray:
        names = ", ".join(self.classes[number] for number in classes_in(example["label"]))
        return canvas.captioned(self.picture(example), (names, canvas.BLACK))

    @override
    def _symptoms(self, split: Split) -> Sequence[Symptom]:
        if not isinstance(split, LabelledSplit) or split.labels.ndim > 1:
            return ()
        counts = np.bincount(split.labels, minlength=len(self.classes))
        if self.config.data.get("balance"):
            counts = np.sign(counts)
        return [loss_at_chance("loss/class", counts, self.config.train.label_smoothing)]

    def _outcomes(self, predictions: Arrays) -> Arrays:
        """Reduces any rows of predictions to what `_summarize` needs of each."""
        return {"logits": outcomes_of(predictions["logits"], predictions["label"])}

    def _summarize(self, outcomes: Arrays) -> dict[str, float]:
        """Returns the metrics, from the `_outcomes` of all examples."""
        return accuracy_and_loss(outcomes["logits"])

    def _needs_all_rows(self) -> bool:
        """Whether a method is in use that expects the predictions of the whole split."""
        has_own_score = _function_of(self.score) is not Classifier.score
        has_own_draw = _function_of(self.draw) is not Classifier.draw
        return has_own_score or has_own_draw or self._has_users_probabilities()

    def _has_users_probabilities(self) -> bool:
        """Ours treat each row on its own. A user's may not, as when they are calibrated."""
        return is_users_method(self, "probabilities")

    def _top_classes(self, predictions: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Returns each example's likeliest class and its probability, a block at a time."""
        blocks = list(row_blocks(max(predictions.values(), key=np.size)))
        if self._has_users_probabilities():
            blocks = [slice(None)]
        top_classes = []
        scores = []
        for rows in blocks:
            block = {name: values[rows] for name, values in predictions.items()}
            probabilities = self.probabilities(block)
            top_classes.append(probabilities.argmax(axis=1))
            scores.append(probabilities.max(axis=1))
        return np.concatenate(top_classes), np.concatenate(scores)

    def _answers(self, predictions: Arrays) -> Arrays:
        """Reduces any rows of predictions to what `_pictures` needs of each."""
        top_classes, scores = self._top_classes(predictions)
        return {
            "index": predictions["index"],
            "label": predictions["label"],
            "class": top_classes,
            "score": scores,
        }

    def _pictures(self, answers: Arrays, split: Split) -> Arrays:
        """Draws an evaluation, from the `_answers` of all examples."""

        def picture_of(row: int) -> np.ndarray:
            return self.picture(split.load(answers["index"][row], np.random.default_rng(0)))

        return classification_pictures(
            answers["class"], answers["score"], answers["label"], self.classes, picture_of
        )


class _OutcomeScorer(Scorer):
    """Gives what a classifier's `score` and `draw` would, and holds no logits."""

    def __init__(self, task: Classifier, split: Split) -> None:
        self._task = task
        self._split = split
        self._outcomes = Rows(len(split))
        self._answers = Rows(len(split))

    @override
    def add(self, predictions: Arrays) -> None:
        self._outcomes.add(self._task._outcomes(predictions))
        if self._task.config.eval.pictures:  # The probabilities cost more than all the metrics.
            self._answers.add(self._task._answers(predictions))

    @override
    def result(self) -> dict[str, float]:
        return self._task._summarize(self._outcomes.arrays())

    @override
    def draw(self) -> Arrays:
        answers = self._answers.arrays()
        return self._task._pictures(answers, self._split) if answers else {}


def _function_of(method: object) -> object:
    """Returns the function behind a bound method. Any other callable stands for itself."""
    return getattr(method, "__func__", method)
