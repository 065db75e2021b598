"""A listing of labelled files as a split."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from typing_extensions import override

from tftrain.data.labels.listing import Listing, classes_in, normal_name
from tftrain.data.store_paths import StorePath
from tftrain.task import Split


class LabelledSplit(Split):
    """Has one example for each item of a listing. Subclasses add `load`."""

    def __init__(self, listing: Listing, labels: np.ndarray) -> None:
        self.listing = listing
        self.labels = labels
        self._mostly_waits = isinstance(listing.folder, StorePath)

    @override
    def __len__(self) -> int:
        return len(self.labels)

    @override
    def name(self, index: int) -> str:
        return self.listing.items[index].name

    @override
    def identity(self, index: int) -> str:
        return f"{normal_name(self.name(index))} {self.labels[index].tolist()}"

    @override
    def describe(self) -> str:
        return self.listing.describe()

    @override
    def file_of(self, index: int) -> Path | None:
        file = self.listing.file(index)
        return file if isinstance(file, Path) else None

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        return classes_in(self.labels[index])

    @override
    def _digest(self) -> str | None:
        names = self.listing.digest()
        return names and names + hashlib.sha256(self.labels.tobytes()).hexdigest()

    def path(self, index: int) -> Path:
        """Returns the path of an example that is a file of its own."""
        return self.listing.folder / self.listing.items[index].path
