"""A question that `predict` puts to a model, whose answer is a table and not a row an example."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tftrain.task import Arrays, Split

Row = Sequence[object]


class Inquiry(abc.ABC):
    """A timeline or a search. This is not part of the public interface.

    Attributes:
        split: The examples to predict.
        columns: The names of the table's columns.
        unit: What the log calls its rows.
        is_sequential: Whether the split is slow unless one thread loads it, in order.
    """

    split: Split
    columns: Sequence[str]
    unit: str
    is_sequential = False

    @abc.abstractmethod
    def rows(self, predictions: Arrays) -> Iterator[Row]:
        """Yields the answer, from what the task's `predict` gave for the readable examples."""

    @abc.abstractmethod
    def draw(self, predictions: Arrays) -> np.ndarray:
        """Draws the answer, as uint8 [height, width, 3]."""
