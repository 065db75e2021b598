"""The base class of the tasks that classify whole examples: videos, images and point clouds."""

import abc
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from typing_extensions import override

from tftrain import canvas
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import classes_in
from tftrain.data.labels.splits import LabelledSplit
from tftrain.metrics.analysis import Analysis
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
        top_classes = [self.probabilities(block).argmax(1) for block in self._blocks(predictions)]
        names = [self.classes[number] for number in np.concatenate(top_classes)]
        write_by_name(folder / "class.json", split, predictions, names)

    @override
    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        write_classes(path, split, predictions, self.probabilities(predictions), self.classes)

    @override
    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        return self._pictures(self._analyze(predictions, split), split)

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

    @override
    def _report_obstacle(self) -> str:
        has_own_outputs = is_users_method(self, "predict") and is_users_method(self, "draw")
        if has_own_outputs and not self._has_users_probabilities():
            return "The task has a predict of its own. Give it a method probabilities too."
        return ""

    @override
    def _analyze(self, predictions: Arrays, split: Split) -> Analysis:
        analysis = Analysis(self.classes, split.name, len(predictions["index"]))
        self._add_to(analysis, predictions)
        return analysis

    @override
    def _analysis_to_show(self, predictions: Arrays, split: Split) -> Analysis | None:
        # With a `draw` of the user's, the predictions need not be what `probabilities` expects.
        has_own_draw = _function_of(self.draw) is not Classifier.draw
        return None if has_own_draw else self._analyze(predictions, split)

    def _needs_all_rows(self) -> bool:
        """Whether a method is in use that expects the predictions of the whole split."""
        has_own_score = _function_of(self.score) is not Classifier.score
        has_own_draw = _function_of(self.draw) is not Classifier.draw
        return has_own_score or has_own_draw or self._has_users_probabilities()

    def _has_users_probabilities(self) -> bool:
        """Ours treat each row on its own. A user's may not, as when they are calibrated."""
        return is_users_method(self, "probabilities")

    def _blocks(self, predictions: Arrays) -> Iterator[Arrays]:
        """Cuts predictions into pieces whose probabilities take little memory."""
        blocks = list(row_blocks(max(predictions.values(), key=np.size)))
        if self._has_users_probabilities():
            blocks = [slice(None)]
        for rows in blocks:
            yield {name: values[rows] for name, values in predictions.items()}

    def _add_to(self, analysis: Analysis, predictions: Arrays) -> None:
        for block in self._blocks(predictions):
            analysis.add(block["index"], self.probabilities(block), block["label"])

    def _pictures(self, analysis: Analysis, split: Split) -> Arrays:
        def picture_of(index: int) -> np.ndarray:
            return self.picture(split.load(index, np.random.default_rng(0)))

        return classification_pictures(analysis, picture_of)


class _OutcomeScorer(Scorer):
    """Gives what a classifier's `score` and `draw` would, and holds no logits."""

    def __init__(self, task: Classifier, split: Split) -> None:
        self._task = task
        self._split = split
        self._outcomes = Rows(len(split))
        self._results: Analysis | None = None
        if task.config.eval.pictures:  # The probabilities cost more than all the metrics.
            self._results = Analysis(task.classes, split.name, len(split))

    @override
    def add(self, predictions: Arrays) -> None:
        self._outcomes.add(self._task._outcomes(predictions))
        if self._results is not None:
            self._task._add_to(self._results, predictions)

    @override
    def result(self) -> dict[str, float]:
        return self._task._summarize(self._outcomes.arrays())

    @override
    def draw(self) -> Arrays:
        return self._task._pictures(self._results, self._split) if self._results else {}

    @override
    def _analysis(self) -> Analysis | None:
        return self._results


def _function_of(method: object) -> object:
    """Returns the function behind a bound method. Any other callable stands for itself."""
    return getattr(method, "__func__", method)
