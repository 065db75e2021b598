"""Reports the values that the model would get, and warns of those that it cannot learn from."""

import contextlib
import dataclasses

import numpy as np

from tftrain import canvas
from tftrain.console import log
from tftrain.errors import UnreadableError
from tftrain.sampling import Stream, generator
from tftrain.task import Split

_SAMPLE_SIZE = 32
_NEARLY_BLACK = 24  # Of 255.
_MIN_PICTURE_VALUES = 64  # A smaller array of bytes is more likely to hold labels.


@dataclasses.dataclass
class _Entry:
    """What the examples so far hold under one name."""

    first: np.ndarray
    lowest: float = np.inf
    highest: float = -np.inf
    varies: bool = False
    not_finite_in: str = ""  # The name of an example.

    def add(self, value: np.ndarray, example_name: str) -> None:
        self.varies = self.varies or not np.array_equal(value, self.first)
        is_finite = np.isfinite(value)
        if not is_finite.all():
            self.not_finite_in = example_name
        if is_finite.any():
            self.lowest = min(self.lowest, float(value[is_finite].min()))
            self.highest = max(self.highest, float(value[is_finite].max()))

    def describe(self) -> str:
        shape = f" {list(self.first.shape)}" if self.first.shape else ""
        return f"{self.first.dtype}{shape} from {self.lowest:.4g} to {self.highest:.4g}"


def report_values(name: str, split: Split, seed: int) -> None:
    """Loads a sample of the split, with its augmentation, and logs the range of each entry."""
    entries: dict[str, _Entry] = {}
    loaded = 0
    for slot, index in enumerate(canvas.evenly_spaced(len(split), _SAMPLE_SIZE)):
        with contextlib.suppress(UnreadableError, OSError):  # Those have been reported.
            example = split.load(index, generator(seed, Stream.AUGMENT, 0, slot))
            loaded += 1
            for key, value in example.items():
                array = np.asarray(value)
                if array.dtype.kind in "biuf":
                    entries.setdefault(key, _Entry(array)).add(array, split.name(index))
    if not entries:
        return
    ranges = "; ".join(f"{key} {entry.describe()}" for key, entry in entries.items())
    log.info(f"{name}, in {loaded} examples: {ranges}")
    for key, entry in entries.items():
        _warn_of_entry(f"The {name} split's {key!r}", entry)
    if name == "train" and loaded > 1:
        _warn_of_constant_input(entries)


def _warn_of_entry(what: str, entry: _Entry) -> None:
    if entry.not_finite_in:
        log.warning(f"{what} holds NaN or infinity, as in {entry.not_finite_in}.")
    is_picture = entry.first.dtype == np.uint8 and entry.first.size >= _MIN_PICTURE_VALUES
    if is_picture and entry.first.shape[-1] == 3 and entry.highest <= _NEARLY_BLACK:
        log.warning(
            f"{what} is nearly black: its highest value is {entry.highest:g} of 255. Check that "
            "the files fill the range of their type."
        )


def _warn_of_constant_input(entries: dict[str, _Entry]) -> None:
    """The largest entry is taken for the input."""
    key = max(entries, key=lambda key: entries[key].first.size)
    if not entries[key].varies:
        log.warning(f"{key!r} is the same in every training example, so there is nothing to learn.")
