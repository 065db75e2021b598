"""Records of images or videos as a listing, with no Python object for each of them."""

import collections
import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from typing_extensions import override

from tftrain.data.labels.listing import (
    Item,
    Listing,
    class_numbers,
    in_order,
    normal_name,
    ranks_of,
)
from tftrain.data.packed import PackedFile
from tftrain.data.shards.index import DAMAGED, MISSING
from tftrain.data.shards.shard import Shard
from tftrain.data.shards.shard_set import ShardSet
from tftrain.errors import UnreadableError


class Column(NamedTuple):
    """One text for each record."""

    texts: list[str]
    codes: np.ndarray  # Each record's place in `texts`, or one of the index's negative codes.

    def text_of(self, number: int) -> str:
        """Returns a record's text, or "" if it has none."""
        code = self.codes[number]
        return self.texts[code] if code >= 0 else ""


def read_column(records: ShardSet, feature: str) -> Column:
    """Joins a feature's values from all indexes. A number becomes the name that its shard gives."""
    code_of: dict[str, int] = {}
    parts = []
    for shard in records.shards:
        summary = shard.index.summary
        if feature not in summary.labels:
            part = np.full(summary.count, MISSING, np.int32)
            part[summary.damaged] = DAMAGED
            parts.append(part)
            continue
        names = {str(number): name for number, name in enumerate(class_names(shard, feature))}
        texts = (names.get(text) or normal_name(text) for text in summary.labels[feature])
        joined = [code_of.setdefault(text, len(code_of)) for text in texts]
        # A negative code counts from the table's end, and there finds itself.
        table = np.array([*joined, *range(DAMAGED, 0)], np.int32)
        parts.append(table[shard.index.codes(feature)])
    return Column(list(code_of), np.concatenate(parts))


def class_names(shard: Shard, feature: str) -> list[str]:
    """Returns the names that a shard has for a feature's numbers, each different from the rest."""
    names = [normal_name(name) for name in shard.index.summary.class_names.get(feature, ())]
    counts = collections.Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


@dataclasses.dataclass(frozen=True)
class Records(Sequence[Item]):
    """Some of the records of a set, as items that are made when they are asked for.

    Attributes:
        shards: The set.
        media: The features that may hold a record's image or video.
        labels, cameras: Those of every record of the set.
        chosen: The numbers of these records in the set.
    """

    shards: ShardSet
    media: Collection[str]
    labels: Column
    cameras: Column | None
    chosen: range | np.ndarray

    @override
    def __len__(self) -> int:
        return len(self.chosen)

    @override
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return dataclasses.replace(self, chosen=self.chosen[index])
        number = int(self.chosen[index])
        camera = self.cameras.text_of(number) if self.cameras else ""
        return Item(self.shards.name(number), self.labels.text_of(number), camera)

    def numbers(self) -> np.ndarray:
        """Returns `chosen` as an array."""
        chosen = self.chosen
        return (
            np.arange(chosen.start, chosen.stop, chosen.step)
            if isinstance(chosen, range)
            else chosen
        )

    def label_codes(self) -> np.ndarray:
        """Returns each item's place in `labels.texts`."""
        return self.labels.codes[self.numbers()]

    def labels_in_use(self) -> list[str]:
        """Returns the labels that at least one item has."""
        counts = np.bincount(self.label_codes(), minlength=len(self.labels.texts))
        return list(itertools.compress(self.labels.texts, counts))

    def file(self, index: int) -> PackedFile:
        """Returns an item's image or video."""
        shard, row = self.shards.locate(int(self.chosen[index]))
        return PackedFile(shard.path, row, functools.partial(_read_media, shard, row, self.media))


@dataclasses.dataclass(frozen=True)
class ShardListing(Listing):
    """Labelled records. An item's path is its shard's, then "#" and its number there."""

    items: Records

    @override
    def classes(self) -> list[str]:
        return list(self.named_classes) or in_order(self.items.labels_in_use())

    @override
    def only(self, indices: Iterable[int] | np.ndarray) -> Listing:
        wanted = indices if isinstance(indices, np.ndarray) else np.fromiter(indices, np.int64)
        chosen = dataclasses.replace(self.items, chosen=self.items.numbers()[wanted])
        return dataclasses.replace(self, items=chosen)

    @override
    def labels(self, classes: Sequence[str]) -> np.ndarray:
        numbers = class_numbers(self.items.labels_in_use(), classes, self.source)
        table = np.array([numbers.get(text, 0) for text in self.items.labels.texts], np.int64)
        return table[self.items.label_codes()]

    @override
    def label_ranks(self) -> np.ndarray:
        return ranks_of(self.items.labels.texts)[self.items.label_codes()]

    @override
    def file(self, index: int) -> PackedFile:
        return self.items.file(index)

    @override
    def to_fetch(self, indices: Iterable[int]) -> list[int]:
        records = self.items
        return [index for index in indices if records.shards.must_fetch(records.chosen[index])]

    @override
    def asks_for_each(self) -> bool:
        return self.items.shards.asks_for_each

    @override
    def describe(self) -> str:
        details = "; ".join(self.notes)
        return self.items.shards.describe() + (f" ({details})" if details else "")

    @override
    def digest(self) -> str:
        digest = hashlib.sha256(self.items.shards.digest().encode())
        digest.update(self.items.numbers().tobytes())
        return digest.hexdigest()


def _read_media(shard: Shard, row: int, features: Collection[str]) -> bytes:
    record = shard.record(row, features)
    value = next((record[name] for name in features if name in record), None)
    if isinstance(value, bytes):
        return value
    wanted = " or ".join(features)
    if isinstance(value, str):
        problem = f"its {wanted} is only the path {value[:200]!r}. Embed the files' bytes"
    elif value is None:
        problem = f"it has no {wanted}"
    else:
        problem = f"its {wanted} is not the bytes of one file"
    raise UnreadableError(f"{shard.path}#{row}: {problem}")
