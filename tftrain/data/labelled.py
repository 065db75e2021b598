"""What all splits of labelled files share."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrain.data.listing import Listing, normal_name
from tftrain.metrics.classification import classes_in
from tftrain.task import Split


class LabelledSplit(Split):
    def __init__(self, listing: Listing, labels: np.ndarray) -> None:
        self.listing = listing
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def name(self, index: int) -> str:
        return self.listing.items[index].path

    def identity(self, index: int) -> str:
        return f"{normal_name(self.name(index))} {self.labels[index].tolist()}"

    def describe(self) -> str:
        return f"{'folders in' if self.listing.source.is_dir() else 'list'} {self.listing.source}"

    def file_of(self, index: int) -> Path:
        return self.path(index)

    def classes_of(self, index: int) -> Sequence[int]:
        return classes_in(self.labels[index])

    def path(self, index: int) -> Path:
        return self.listing.folder / self.name(index)
