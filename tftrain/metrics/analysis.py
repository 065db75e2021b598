"""Where a classifier is right and wrong: class by class, and example by example."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tftrain.task import Rows

THRESHOLDS = 101  # Of a curve, in even steps from 0 to 1.

_LIKELY = 0.5  # With several labels, a class is predicted above this probability.


class ClassResult(NamedTuple):
    """The decisions about one class. A share of nothing is 0."""

    name: str
    precision: float
    recall: float
    f1: float
    support: int  # The examples that have the class.
    predicted: int


class ExampleResult(NamedTuple):
    """The answer for one example."""

    number: int  # As it was given to `Analysis.add`.
    name: str
    labels: list[str]
    predicted: list[str]
    decisive: str  # The predicted class, or with several labels the one with the largest error.
    score: float  # The probability of that class.
    is_right: bool


class Curve(NamedTuple):
    """At each of the `THRESHOLDS`, the examples that reach it: with the class, and without."""

    true_positives: np.ndarray
    false_positives: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        """It is 0 at a threshold that nothing reaches."""
        return _share(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> np.ndarray:
        """Every example reaches the first threshold."""
        return _share(self.true_positives, self.true_positives[0])

    def area(self) -> float:
        """Returns the average precision, to the fineness of the thresholds."""
        return float(-np.diff(self.recall, append=0) @ self.precision)


class Analysis:
    """Takes an evaluation in batch by batch. With one label, it holds a few numbers an example.

    Args:
        classes: Their names.
        name_of: Names an example by its number.
        capacity: The most examples that will come.
    """

    def __init__(
        self, classes: Sequence[str], name_of: Callable[[int], str], capacity: int
    ) -> None:
        self.classes = classes
        self._name_of = name_of
        self._rows = Rows(capacity)
        # By whether the example has the class, by the class, and by the highest threshold reached.
        self._histogram = np.zeros((2, len(classes), THRESHOLDS), np.int32)

    def add(self, numbers: np.ndarray, probabilities: np.ndarray, labels: np.ndarray) -> None:
        """Adds examples.

        Args:
            numbers: [n], by which they are named.
            probabilities: [n, classes].
            labels: Class numbers [n], or [n, classes] with 1, 0 and -1 for present, absent and
                ignored.
        """
        columns = np.arange(probabilities.shape[1])
        if len(columns) != len(self.classes):  # A user's model may have outputs without a name.
            unnamed = [f"output {column}" for column in columns[len(self.classes) :]]
            self.classes = [*self.classes[: len(columns)], *unnamed]
            self._histogram = np.zeros((2, len(columns), THRESHOLDS), np.int32)
        if labels.ndim == 1:
            truth = (labels[:, None] == columns).astype(np.int8)
            decisive = probabilities.argmax(1)
            predicted = decisive
        else:
            truth = labels
            errors = np.where(truth >= 0, np.abs(probabilities - truth), -1)
            decisive = errors.argmax(1)
            predicted = probabilities > _LIKELY
        scores = probabilities[np.arange(len(labels)), decisive]
        row = {"label": labels, "predicted": predicted, "decisive": decisive, "score": scores}
        self._rows.add({"number": numbers, **row})

        steps = (np.nan_to_num(probabilities).clip(0, 1) * (THRESHOLDS - 1)).astype(np.int64)
        cells = (truth.astype(np.int64) * len(columns) + columns) * THRESHOLDS + steps
        np.add.at(self._histogram.reshape(-1), cells[truth >= 0], 1)

    def __len__(self) -> int:
        return len(self._rows.arrays().get("number", ()))

    @property
    def is_multi_label(self) -> bool:
        """Whether an example may have several labels."""
        return self._rows.arrays()["label"].ndim > 1

    def confusions(self) -> tuple[np.ndarray, np.ndarray]:
        """With one label, returns the predicted and the true class of each example."""
        rows = self._rows.arrays()
        return rows["predicted"], rows["label"]

    def by_class(self) -> list[ClassResult]:
        """Returns the results of all classes, in their order."""
        predicted, labels = self.confusions()
        if self.is_multi_label:
            support = np.sum(labels == 1, 0)
            claimed = np.sum(predicted & (labels >= 0), 0)
            found = np.sum(predicted & (labels == 1), 0)
        else:
            support, claimed, found = (
                np.bincount(numbers, minlength=len(self.classes))
                for numbers in (labels, predicted, labels[self._are_right()])
            )
        shares = (
            _share(found, claimed),
            _share(found, support),
            _share(2 * found, claimed + support),
        )
        columns = (column.tolist() for column in (*shares, support, claimed))
        return list(map(ClassResult, self.classes, *columns))

    def examples(self, rows: Sequence[int] | np.ndarray) -> list[ExampleResult]:
        """Returns some examples, by their place in the order in which they were added."""
        columns = self._rows.arrays()
        are_right = self._are_right()
        return [
            ExampleResult(
                number=int(columns["number"][row]),
                name=self._name_of(int(columns["number"][row])),
                labels=self._names(columns["label"][row]),
                predicted=self._names(columns["predicted"][row]),
                decisive=self.classes[int(columns["decisive"][row])],
                score=float(columns["score"][row]),
                is_right=bool(are_right[row]),
            )
            for row in rows
        ]

    def worst_first(self) -> np.ndarray:
        """Orders the examples: mistakes from the surest on, then the rest from the least sure."""
        rows = self._rows.arrays()
        are_right = self._are_right()
        sureness = np.abs(rows["score"] - _LIKELY) if self.is_multi_label else rows["score"]
        rank = np.nan_to_num(np.where(are_right, sureness, -sureness), nan=-np.inf)
        return np.lexsort((rank, are_right))

    def mistakes(self, limit: int) -> list[ExampleResult]:
        """Returns up to this many of the worst."""
        worst = self.examples(self.worst_first()[:limit])
        return [example for example in worst if not example.is_right]

    def curve_of_all(self) -> Curve:
        """Returns the curve of all decisions, whatever their class."""
        return _curve(self._histogram.sum(1))

    def curves(self, limit: int) -> dict[str, Curve]:
        """Returns those of the classes that occur, or of more than `limit`, of the worst."""
        occurring = np.flatnonzero(self._histogram[1].any(1)).tolist()
        curves = {self.classes[number]: _curve(self._histogram[:, number]) for number in occurring}
        worst = sorted(curves, key=lambda name: curves[name].area())[:limit]
        return {name: curves[name] for name in worst}

    def _are_right(self) -> np.ndarray:
        rows = self._rows.arrays()
        if self.is_multi_label:
            agree = ((rows["predicted"] == rows["label"]) | (rows["label"] < 0)).all(1)
        else:
            agree = rows["predicted"] == rows["label"]
        return agree & ~np.isnan(rows["score"])

    def _names(self, classes: np.ndarray) -> list[str]:
        numbers = np.flatnonzero(classes == 1).tolist() if classes.ndim else [int(classes)]
        return [self.classes[number] for number in numbers]


def _curve(histogram: np.ndarray) -> Curve:
    """Takes the counts [2, THRESHOLDS] of the examples without a class and with it."""
    false_positives, true_positives = histogram[:, ::-1].cumsum(1)[:, ::-1]
    return Curve(true_positives, false_positives)


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, 1)
