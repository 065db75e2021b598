"""The records of one split, numbered through all of its shards."""

import bisect
import hashlib
import itertools
import os
import sys
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tqdm import tqdm

from tftrain.console import log
from tftrain.data import spill
from tftrain.data.cores import usable_cores
from tftrain.data.shards.files import BLOCK_BYTES, StoredFile
from tftrain.data.shards.finding import open_shard
from tftrain.data.shards.shard import Shard
from tftrain.data.store_paths import StorePath
from tftrain.errors import InputError, abbreviate
from tftrain.sampling import BLOCKS_AT_ONCE

# Every index has these, so that one serves for training, for `predict` and for an own task.
_USUAL_FEATURES = ("camera", "cls", "label")
_THREADS_FOR_A_STORE = 16


class ShardSet:
    """Indexes some shards, in parallel, and finds a record by its number among all of theirs.

    Args:
        paths: The shards, in order.
        root: The folder from which they are named.
        feature: One more whose values the indexes are to hold.
        check: Refuses a shard. It sees the first before the others are indexed.
        shuffle_block: As `data.shuffle_block`, or None if the records are read in order.

    Attributes:
        shards: In order.
        asks_for_each: Whether each record takes a request to a store, since none is kept.

    Raises:
        InputError: A shard is cut off, or the spill folder is too small for this order.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        root: Path,
        *,
        feature: str = "",
        check: Callable[[Shard], None] = lambda shard: None,
        shuffle_block: int | None = None,
    ) -> None:
        self._is_remote = isinstance(paths[0], StorePath)
        self.shards = [open_shard(path) for path in paths]
        self._names = [_name_from(root, path) for path in paths]
        stored = [shard.file for shard in self.shards if isinstance(shard.file, StoredFile)]
        in_place = stored if self.shards[0].is_read_in_place else []
        stored_bytes = sum(file.size for file in in_place)
        self._fetch_by_blocks(in_place, enabled=_fits(stored_bytes))
        self._index({*_USUAL_FEATURES, feature} - {""}, check)
        summaries = [shard.index.summary for shard in self.shards]
        self._starts = [0, *itertools.accumulate(summary.count for summary in summaries)]

        spilled_bytes = sum(summary.spilled_bytes for summary in summaries)
        part_bytes = max(summary.part_bytes for summary in summaries)
        self._require_room(self._in_use(spilled_bytes, part_bytes, shuffle_block), shuffle_block)
        blocks_in_use = self._in_use(stored_bytes, BLOCK_BYTES, shuffle_block)
        self._fetch_by_blocks(in_place, enabled=not spilled_bytes and _fits(blocks_in_use))
        self.asks_for_each = any(not file.by_blocks for file in in_place) and not spilled_bytes
        self._report_damage()

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, number: int) -> tuple[Shard, int]:
        """Returns the shard that has a record, and the record's number there."""
        position = self._position_of(number)
        return self.shards[position], number - self._starts[position]

    def must_fetch(self, number: int) -> bool:
        """Whether a record takes a request to a store just now."""
        if not self._is_remote:
            return False
        shard, row = self.locate(int(number))
        return not shard.is_at_hand(row)

    def name(self, number: int) -> str:
        """Names a record by its shard and its number there, as in train-00003.tar#17."""
        position = self._position_of(number)
        return f"{self._names[position]}#{number - self._starts[position]}"

    def digest(self) -> str:
        """Returns text that changes with the shards' names, and with how many records each has."""
        names = os.fsencode("\0".join(self._names))
        return hashlib.sha256(names + repr(self._starts).encode()).hexdigest()

    def describe(self) -> str:
        """Says which shards these are."""
        first, last = self.shards[0], self.shards[-1]
        if first is last:
            return f"the {first.format_name} shard {first.path}"
        return f"{len(self.shards):,} {first.format_name} shards, {first.path} to {last.path.name}"

    def _position_of(self, number: int) -> int:
        if not 0 <= number < len(self):
            raise IndexError(f"There is no record {number} among {len(self)}.")
        return bisect.bisect_right(self._starts, number) - 1

    def _index(self, wanted: Collection[str], check: Callable[[Shard], None]) -> None:
        def index(shard: Shard) -> None:
            shard.load_index(wanted)
            if shard.index.summary.count:
                check(shard)

        first, *others = self.shards
        index(first)
        pool = ThreadPoolExecutor(_THREADS_FOR_A_STORE if self._is_remote else usable_cores())
        done = pool.map(index, others)
        try:
            for _ in tqdm(
                done, "Indexing", len(others), leave=False, file=sys.stdout, disable=None
            ):
                pass
        finally:
            pool.shutdown(cancel_futures=True)

    def _in_use(self, total_bytes: int, part_bytes: int, shuffle_block: int | None) -> float:
        """Returns how much must be at hand at once, of bytes that come in parts of this size."""
        if shuffle_block is None:
            return min(total_bytes, part_bytes)
        if not shuffle_block:
            return total_bytes
        block_bytes = shuffle_block * total_bytes / max(len(self), 1)
        return min(total_bytes, BLOCKS_AT_ONCE * (block_bytes + part_bytes))

    def _require_room(self, size: float, shuffle_block: int | None) -> None:
        if _fits(size):
            return
        fixes = f"Set {spill.VARIABLE} to {spill.gigabytes_for_a_split(size)} or more"
        if shuffle_block == 0:
            fixes += ", or set data.shuffle_block=100 so that less is needed at once"
        raise InputError(
            f"The records of {self.describe()}, cannot be read one by one. They are unpacked into "
            f"{spill.folder()}, where they need {size / 1e9:.3g} GB at once, and one split may "
            f"take {spill.room_for_a_split() / 1e9:.3g}. {fixes}. TFRecord and tar "
            "files that are not gzipped need no room."
        )

    def _fetch_by_blocks(self, files: list[StoredFile], *, enabled: bool) -> None:
        for file in files:
            file.by_blocks = enabled

    def _report_damage(self) -> None:
        empty = [shard.path for shard in self.shards if not shard.index.summary.count]
        if empty:
            log.warning(f"These shards have no records, and may be cut off: {abbreviate(empty)}.")
        damaged = [
            f"{shard.path}#{row}" for shard in self.shards for row in shard.index.summary.damaged
        ]
        if damaged:
            log.warning(
                f"{len(damaged):,} records have a wrong checksum or are no tf.train.Example, and "
                f"count as unreadable: {abbreviate(damaged, limit=3)}. Copy their shards again."
            )


def _fits(size: float) -> bool:
    return size <= spill.room_for_a_split()


def _name_from(root: Path, path: Path) -> str:
    """A shard that a key names elsewhere goes by its own name, so that it too may be moved."""
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
