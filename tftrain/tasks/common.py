"""What the built-in tasks share."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.task import Tensors

T = TypeVar("T")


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


def random_pixels(*shape: int) -> np.ndarray:
    """A batch of two, to trace and test an export with."""
    return np.random.default_rng(0).integers(0, 256, (2, *shape, 3), np.uint8)


def with_scores(logits: tf.Tensor, multi_label: bool = False) -> Tensors:
    return {"logits": logits, "scores": (tf.sigmoid if multi_label else tf.nn.softmax)(logits)}
