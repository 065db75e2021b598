"""What the built-in tasks share."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.task import Arrays, Split

T = TypeVar("T")
Tensors = dict[str, tf.Tensor]


def from_keys(kind: type[T], section: ConfigDict) -> T:
    """Makes a dataclass whose fields are named as the section's keys."""
    return kind(**{field.name: section[field.name] for field in dataclasses.fields(kind)})  # type: ignore[arg-type]


def each_view(function: Callable[[tf.Tensor], Any], views: tf.Tensor) -> Any:
    """Maps over axis 1 of [batch, views, ...] in a loop, so memory does not grow with the views."""
    if views.shape[1] == 1:
        return tf.nest.map_structure(lambda x: x[:, None], function(views[:, 0]))
    traced = tf.function(function, autograph=False).get_concrete_function(views[:, 0])
    results = tf.map_fn(
        lambda number: traced(tf.gather(views, number, axis=1)),
        tf.range(views.shape[1]),
        fn_output_signature=traced.output_dtypes,
        parallel_iterations=1,
    )
    return tf.nest.map_structure(lambda x: tf.transpose(x, [1, 0, 2]), results)


def write_by_name(path: Path, split: Split, predictions: Arrays, answers: list[Any]) -> None:
    """Writes one entry per file of the split. That of an unreadable one is null."""
    entries: dict[str, Any] = dict.fromkeys(split.name(index) for index in range(len(split)))
    entries |= zip(map(split.name, predictions["index"]), answers, strict=True)
    write_json(path, entries)


def write_json(path: Path, entries: Mapping[str, Any]) -> None:
    text = json.dumps(entries, indent=1, ensure_ascii=False) + "\n"
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
