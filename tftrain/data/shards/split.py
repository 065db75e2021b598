"""The public base class for an own task's split of shards."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.data import fetching
from tftrain.data.labels.split_names import SPLIT_NAMES
from tftrain.data.roots import named_root
from tftrain.data.shards.finding import SUFFIXES
from tftrain.data.shards.layout import ShardedSplits
from tftrain.data.shards.listing import class_names
from tftrain.data.timing import reads_files
from tftrain.errors import InputError
from tftrain.task import Split


class ShardSplit(Split):
    """The records of a split's TFRecord, ArrayRecord, Parquet or tar shards, by their index.

    A subclass defines `load`, which calls `record`. The shards are found as the built-in tasks
    find theirs, below `data.root` or by `data.train` and `data.eval`, on a disk or in a store.

    Args:
        config: The run's config.
        name: "train" or "eval", as `Task.open_split` gets it.

    Raises:
        InputError: If the split has no shards, or one is cut off or missing.
    """

    def __init__(self, config: ConfigDict, name: str) -> None:
        root = named_root(config.data)
        splits = ShardedSplits(root, config.data, SPLIT_NAMES)
        if not splits.paths(name):
            raise InputError(
                f"{root} has no shards for the {name} split. Name them {SPLIT_NAMES[name][0]}*, "
                f"{SUFFIXES}, or set data.{name}."
            )
        self._shards = splits.open(name)
        self._mostly_waits = self._shards.asks_for_each

    @override
    def __len__(self) -> int:
        return len(self._shards)

    @reads_files
    def record(self, index: int) -> dict[str, Any]:
        """Returns a record's features by name.

        A feature of a tf.train.Example is its bytes or number if it has one, and otherwise a list.
        A Parquet row has Python's basic types, with a file as its bytes. The features of a tar
        file are the bytes of the files of one stem, by suffix, such as "jpg" and "cls".

        Raises:
            UnreadableError: If the record is damaged. Let it pass through `load`.
        """
        return fetching.take(self, index) or self._read_record(index)

    def class_names(self, feature: str) -> list[str]:
        """Returns the names that Hugging Face's metadata has for a column's numbers, if any."""
        return class_names(self._shards.shards[0], feature)

    @override
    def name(self, index: int) -> str:
        """Names an example by its shard and its number there, as in train-00003.tar#17."""
        return self._shards.name(index) if index < len(self._shards) else super().name(index)

    @override
    def describe(self) -> str:
        return self._shards.describe()

    @override
    def _digest(self) -> str | None:
        kind = type(self)
        has_own_names = kind.identity is not Split.identity or kind.name is not ShardSplit.name
        return None if has_own_names else self._shards.digest()

    @override
    def _fetching(self, indices: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        records = (int(index) for index in indices if index < len(self._shards))
        wanted = list(filter(self._shards.must_fetch, records))
        return fetching.ahead(self, wanted, self._read_record)

    def _read_record(self, index: int) -> dict[str, Any]:
        shard, row = self._shards.locate(int(index))
        return shard.record(row)
