"""ArrayRecord files of tf.train.Example, as TensorFlow Datasets and Grain have them."""

import contextlib
import functools
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from typing import Any

from typing_extensions import override

from tftrain.data import spill
from tftrain.data.shards.examples import parse_example
from tftrain.data.shards.files import BLOCK_BYTES, ShardFile, StoredFile, damage_error
from tftrain.data.shards.index import Survey
from tftrain.data.shards.shard import Record, Shard

_RANDOM_ACCESS = "readahead_buffer_size:0,max_parallelism:0"
_BUFFER_BYTES = 2**15
_DEFAULT_GROUP_SIZE = 65536
_BATCH_RECORDS = 64
_OPEN_READERS = 256  # Each holds a file open, and a process may often have only 1,024.


class ArrayRecordShard(Shard):
    """The library reads at random only from a local file whose groups are of one record.

    Any other is unpacked into the spill folder as a whole.
    """

    format_name = "ArrayRecord"

    @override
    def _scan(self, file: ShardFile, survey: Survey) -> None:
        size = 0
        with self._on_disk() as name:
            group_size = _group_size(self._reader(name))
            for data in self._records(name):
                size += len(data or b"")
                survey.add(None if data is None else parse_example(data))
        if group_size > 1 or isinstance(file, StoredFile):
            survey.summary.spilled_bytes = survey.summary.part_bytes = size

    @override
    def _read(self, row: int, features: Collection[str] | None) -> Record:
        summary = self.index.summary
        data: bytes | None
        if summary.spilled_bytes:
            data = self._read_unpacked(0, summary.count, self._unpack, row)
        else:
            data = self._read_in_place(row)
        record = None if data is None else parse_example(data)
        if record is None:
            raise self._unreadable(row)
        return record

    def _read_in_place(self, row: int) -> bytes | None:
        with contextlib.suppress(RuntimeError):
            return _open_reader(self).read([row])[0]
        # A reader stays failed. Opening the file again also tells whether it has gone.
        _open_reader.cache_clear()
        with self._on_disk() as name, contextlib.suppress(RuntimeError):
            return self._reader(name).read([row])[0]
        return None

    def _unpack(self) -> Iterator[bytes]:
        with self._on_disk() as name:
            for data in self._records(name):
                yield data or b""

    def _records(self, name: str) -> Iterator[bytes | None]:
        """Yields each record in order, or None for one whose group is damaged."""
        reader = self._reader(name)
        count = reader.num_records()
        group_size = _group_size(reader)
        batch_size = max(_BATCH_RECORDS // group_size, 1) * group_size
        for first in range(0, count, batch_size):
            stop = min(first + batch_size, count)
            try:
                yield from reader.read(first, stop)
            except RuntimeError:
                for start in range(first, stop, group_size):
                    yield from self._group(name, start, min(start + group_size, stop))
                reader = self._reader(name)

    def _group(self, name: str, start: int, stop: int) -> list[bytes | None]:
        try:
            return self._reader(name).read(start, stop)
        except RuntimeError:
            return [None] * (stop - start)

    def _reader(self, name: str) -> Any:
        library = self._import("array_record.python.array_record_module", "array-record")
        reader = library.ArrayRecordReader(
            name, _RANDOM_ACCESS, file_reader_buffer_size=_BUFFER_BYTES
        )
        if not reader.ok():
            raise damage_error(self.path, "it lacks the table that ends an ArrayRecord file")
        return reader

    @contextlib.contextmanager
    def _on_disk(self) -> Iterator[str]:
        """Yields a local name for the file. A download has no other, so a kill leaves nothing."""
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(self.file.open())
            if isinstance(self.file, StoredFile):
                with spill.writing(str(self.path)):
                    spill.folder().mkdir(parents=True, exist_ok=True)
                    copy = stack.enter_context(tempfile.TemporaryFile(dir=spill.folder()))
                    shutil.copyfileobj(file, copy, 16 * BLOCK_BYTES)
                    copy.flush()
                file = copy
            yield f"/dev/fd/{file.fileno()}"


@functools.lru_cache(maxsize=_OPEN_READERS)
def _open_reader(shard: ArrayRecordShard) -> Any:
    with shard._on_disk() as name:
        return shard._reader(name)


def _group_size(reader: Any) -> int:
    match = re.search(r"group_size:(\d+)", reader.writer_options_string() or "")
    return int(match[1]) if match else _DEFAULT_GROUP_SIZE
