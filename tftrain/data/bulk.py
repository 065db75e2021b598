"""Splits that load many examples at once. The engine has a shorter way for them."""

import abc
from collections.abc import Iterable, Sequence

import numpy as np
from typing_extensions import override

from tftrain.task import Arrays, Example, Split


class BulkSplit(Split):
    """Examples that are all readable and are not augmented, such as the rows of arrays.

    Attributes:
        is_instant: whether loading takes less time than handing it to another thread would.
    """

    is_instant = False

    @abc.abstractmethod
    def load_all(self, indices: Sequence[int]) -> Arrays:
        """Returns these examples, stacked."""

    @abc.abstractmethod
    def digest(self) -> str:
        """Returns text that changes if the examples do. It stands for all their identities."""

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        return {name: rows[0, ...] for name, rows in self.load_all([index]).items()}

    @override
    def _load_at_once(self, indices: Sequence[int], rngs: Iterable[np.random.Generator]) -> Arrays:
        return self.load_all(indices)


class StreamedSplit(BulkSplit):
    """Examples that come one after another, so that a single loader must ask for them in order."""

    @abc.abstractmethod
    def skip_to(self, index: int) -> None:
        """Moves on to an example, which may take as long as loading those before it."""
