"""Writes shards with each format's own library, which shares no code with tftrain's readers."""

import io
import itertools
import json
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from array_record.python.array_record_module import ArrayRecordWriter

from tftrain import runtime

Record = Mapping[str, Any]

FORMATS = ("tfrecord", "array_record", "parquet", "tar")
_IN_TAR = {"image": "jpg", "video": "mp4", "label": "cls"}


def records_of(folder: Path, feature: str = "image") -> list[Record]:
    """Returns the files of class folders, in the order in which tftrain lists them."""
    return [
        {feature: path.read_bytes(), "label": label}
        for label, class_folder in enumerate(sorted(folder.iterdir()))
        for path in sorted(class_folder.iterdir())
    ]


def write_split(
    root: Path, split: str, kind: str, records: Sequence[Record], count: int = 2, **options: Any
) -> list[Path]:
    """Writes records, in order, into shards such as train-00000-of-00002.tar, and returns those."""
    root.mkdir(parents=True, exist_ok=True)
    bounds = [len(records) * number // count for number in range(count + 1)]
    paths = [root / f"{split}-{number:05d}-of-{count:05d}.{kind}" for number in range(count)]
    for path, (start, stop) in zip(paths, itertools.pairwise(bounds), strict=True):
        WRITERS[kind](path, records[start:stop], **options)
    return paths


def write_tfrecord(path: Path, records: Iterable[Record], compression: str = "") -> None:
    """Writes a tf.train.Example for each record."""
    runtime.import_tensorflow()
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(as_example(record))


def write_array_record(path: Path, records: Iterable[Record], group_size: int = 1) -> None:
    """Writes a tf.train.Example for each record. Grain asks for groups of one."""
    writer = ArrayRecordWriter(str(path), f"group_size:{group_size}")
    for record in records:
        writer.write(as_example(record))
    writer.close()


def write_parquet(
    path: Path, records: Iterable[Record], names: Sequence[str] = (), group_rows: int = 100
) -> None:
    """Writes as Hugging Face does: files as bytes and a path, and the classes' names beside."""
    rows = [
        {
            name: {"bytes": value, "path": "a"} if isinstance(value, bytes) else value
            for name, value in record.items()
        }
        for record in records
    ]
    table = pa.Table.from_pylist(rows)
    if names:
        features = {"label": {"names": list(names), "_type": "ClassLabel"}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    pq.write_table(table, path, row_group_size=group_rows, write_page_checksum=True)


def write_tar(path: Path, records: Iterable[Record], compression: str = "") -> None:
    """Writes as WebDataset does: a file for each feature, of one stem for each record."""
    mode: Any = f"w:{compression}"
    with tarfile.open(path, mode) as archive:
        for number, record in enumerate(records):
            for name, value in record.items():
                contents = value if isinstance(value, bytes) else str(value).encode()
                member = tarfile.TarInfo(f"{number:08d}.{_IN_TAR.get(name, name)}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))


def as_example(record: Record) -> bytes:
    """Returns a serialised tf.train.Example."""
    runtime.import_tensorflow()
    import tensorflow as tf

    example = tf.train.Example()
    for name, value in record.items():
        values = value if isinstance(value, list) else [value]
        values = [each.encode() if isinstance(each, str) else each for each in values]
        kind = {bytes: "bytes_list", float: "float_list", int: "int64_list"}[type(values[0])]
        getattr(example.features.feature[name], kind).value.extend(values)
    return example.SerializeToString()


WRITERS: dict[str, Any] = {
    "tfrecord": write_tfrecord,
    "array_record": write_array_record,
    "parquet": write_parquet,
    "tar": write_tar,
}
