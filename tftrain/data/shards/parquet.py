"""Parquet files, as Hugging Face's data sets have them. A row is a record."""

import bisect
import contextlib
import functools
import itertools
import json
import marshal
from collections.abc import Collection, Iterator
from typing import Any

from typing_extensions import override

from tftrain.data.shards.files import ShardFile, damage_error
from tftrain.data.shards.index import Survey
from tftrain.data.shards.shard import Record, Shard

_BATCH_ROWS = 256
_CACHED_FOOTERS = 256


class _DamageError(Exception):
    """pyarrow cannot make sense of the bytes."""


class ParquetShard(Shard):
    """A row group is compressed as a whole, so it is unpacked into the spill folder.

    The index's `details` are the first row of each group, and then the number of rows.
    """

    format_name = "Parquet"

    @override
    def _scan(self, file: ShardFile, survey: Survey) -> None:
        summary = survey.summary
        try:
            with self._opened() as table:
                schema = table.schema_arrow
                wanted = [name for name in schema.names if name in survey.wanted]
                groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
                for number, group in enumerate(groups):
                    rows = table.read_row_group(number, wanted, use_threads=False).to_pylist()
                    for row in rows if wanted else itertools.repeat({}, group.num_rows):
                        survey.add(row)
        except _DamageError as error:
            raise damage_error(self.path, str(error)) from None
        summary.features = dict.fromkeys(schema.names, summary.count)
        summary.class_names = _class_names(schema.metadata or {})
        summary.details = [0, *itertools.accumulate(group.num_rows for group in groups)]
        summary.spilled_bytes = sum(group.total_byte_size for group in groups)
        summary.part_bytes = max((group.total_byte_size for group in groups), default=0)

    @override
    def _read(self, row: int, features: Collection[str] | None) -> Record:
        group = self._part_of(row)
        first, stop = self.index.summary.details[group : group + 2]
        unpack = functools.partial(self._unpack, group)
        try:
            return marshal.loads(self._read_unpacked(group, stop - first, unpack, row - first))
        except _DamageError as error:
            raise self._unreadable(row, f"its row group is damaged ({error})") from None

    @override
    def _part_of(self, row: int) -> int:
        return bisect.bisect_right(self.index.summary.details, row) - 1

    def _unpack(self, group: int) -> Iterator[bytes]:
        with self._opened(_footer(self)) as table:
            for batch in table.iter_batches(_BATCH_ROWS, [group], use_threads=False):
                for row in batch.to_pylist():
                    yield marshal.dumps(_plain(row))

    @contextlib.contextmanager
    def _opened(self, footer: Any = None) -> Iterator[Any]:
        pyarrow = self._import("pyarrow", "parquet")
        parquet = self._import("pyarrow.parquet", "parquet")
        try:
            with self.file.open() as file:
                yield parquet.ParquetFile(
                    file, metadata=footer, pre_buffer=False, page_checksum_verification=True
                )
        except (OSError, ValueError, pyarrow.ArrowException) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise  # The machine is to blame.
            raise _DamageError(str(error).strip().partition("\n")[0]) from None


@functools.lru_cache(maxsize=_CACHED_FOOTERS)
def _footer(shard: ParquetShard) -> Any:
    with shard._opened() as table:
        return table.metadata


def _plain(value: Any) -> Any:
    """Returns a value in Python's basic types. A file that has its bytes in the row is those."""
    if isinstance(value, dict):
        if value.keys() == {"bytes", "path"}:
            return value["path"] if value["bytes"] is None else value["bytes"]
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_basic = value is None or isinstance(value, bytes | float | int | str)
    return value if is_basic else str(value)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, list[str]]:
    """Returns the names of each column that Hugging Face's metadata calls a ClassLabel."""
    names = {}
    with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
        for column, feature in json.loads(metadata[b"huggingface"])["info"]["features"].items():
            if isinstance(feature, dict) and "names" in feature:
                names[column] = [str(name) for name in feature["names"]]
    return names
