"""TFRecord files of tf.train.Example.

A record is its length, a checksum of the length, its bytes, and a checksum of those.
"""

import struct
from collections.abc import Collection

import google_crc32c
from typing_extensions import override

from tftrain.data.shards.examples import parse_example
from tftrain.data.shards.files import ShardFile, damage_error
from tftrain.data.shards.index import Survey
from tftrain.data.shards.shard import Record, Shard
from tftrain.errors import InputError

_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")
_HEADER_BYTES = _LENGTH.size + _CHECKSUM.size
_MASK_DELTA = 0xA282EAD8
_MAX_RECORD_BYTES = 2**31  # That of a protocol buffer.
_ZLIB_STARTS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


class TFRecordShard(Shard):
    """Its index has the start and the end of each record's bytes, with their checksum."""

    format_name = "TFRecord"
    is_read_in_place = True

    @override
    def _is_gzipped(self, head: bytes) -> bool:
        # A record's length may start as gzip does.
        return super()._is_gzipped(head) and _checked(head) is None

    @override
    def _scan(self, file: ShardFile, survey: Survey) -> None:
        survey.summary.place_width = 2
        stop = 0
        with file.stream() as stream:
            while header := stream.read(_HEADER_BYTES):
                row = survey.summary.count
                size = self._length_in(header, row) + _CHECKSUM.size
                body = stream.read(size)
                if len(body) < size:
                    raise damage_error(self.path, f"it ends inside record {row}")
                start = stop + _HEADER_BYTES
                stop = start + size
                survey.places.extend((start, stop))
                survey.add(_parse(body))

    @override
    def _read(self, row: int, features: Collection[str] | None) -> Record:
        record = _parse(self.file.read(*self.index.place(row)))
        if record is None:
            raise self._unreadable(row)
        return record

    def _length_in(self, header: bytes, row: int) -> int:
        if len(header) < _HEADER_BYTES:
            raise damage_error(self.path, f"it ends inside record {row}")
        checked = _checked(header)
        if checked and (length := _LENGTH.unpack(checked)[0]) < _MAX_RECORD_BYTES:
            return length
        if row:
            raise damage_error(self.path, f"the length of record {row} has a wrong checksum")
        if header.startswith(_ZLIB_STARTS):
            raise InputError(
                f"{self.path} is compressed with ZLIB, which is not read. Write it with GZIP, or "
                "without compression."
            )
        raise damage_error(self.path, "it starts with a wrong checksum, and may be no TFRecord")


def _parse(body: bytes) -> Record | None:
    data = _checked(body)
    return None if data is None else parse_example(data)


def _checked(data: bytes) -> bytes | None:
    """Returns what comes before a final checksum, or None if that does not fit."""
    contents = data[: -_CHECKSUM.size]
    crc = google_crc32c.value(contents)
    masked = ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF
    return contents if data.endswith(_CHECKSUM.pack(masked)) else None
