"""A listing of labelled files as a split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from typing_extensions import override

from tftrain.data.labels.listing import Listing, classes_in, normal_name
from tftrain.task import Split


class LabelledSplit(Split):
    """Has one example for each item of a listing. Subclasses add `load`."""

    def __init__(self, listing: Listing, labels: np.ndarray) -> None:
        self.listing = listing
        self.labels = labels

    @override
    def __len__(self) -> int:
        return len(self.labels)

    @override
    def name(self, index: int) -> str:
        return self.listing.items[index].path

    @override
    def identity(self, index: int) -> str:
        return f"{normal_name(self.name(index))} {self.labels[index].tolist()}"

    @override
    def describe(self) -> str:
        return self.listing.describe()

    @override
    def file_of(self, index: int) -> Path:
        return self.path(index)

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        return classes_in(self.labels[index])

    def path(self, index: int) -> Path:
        """Returns where an example lies on disk."""
        return self.listing.folder / self.name(index)
