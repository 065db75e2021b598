"""What the built-in tasks share for building, evaluating and exporting their models."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.task import Task, Tensors
from tftrain.tasks import is_ours

T = TypeVar("T")

SERVING_BATCH_SIZE = 2  # Of the example that an export is traced and tested with.


def from_keys(kind: type[T], section: ConfigDict) -> T:
    """Makes a dataclass from the keys of a config's section that have the names of its fields.

    A field with no key keeps its default: the stored config of a user's subclass of a task lacks
    the keys that are newer than its run.
    """
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: section[name] for name in names if name in section})


def is_users_method(task: Task, name: str) -> bool:
    """Whether a subclass of the user's overrides one of a built-in task's methods."""
    owner = next(kind for kind in type(task).__mro__ if name in vars(kind))
    return not is_ours(owner.__module__)


def each_view(function: Callable[[tf.Tensor], Any], views: tf.Tensor) -> Any:
    """Applies a function to one view after another, so that memory does not grow with the views.

    Args:
        function: From one view of a batch to a tensor [batch, width], or a structure of such.
        views: [batch, views, ...].

    Returns:
        The function's structure, with each tensor as [batch, views, width].
    """
    view_count = views.shape[1]
    if view_count == 1:
        return tf.nest.map_structure(lambda output: output[:, None], function(views[:, 0]))
    if tf.executing_eagerly():
        results = [function(view) for view in tf.unstack(views, axis=1)]
        return tf.nest.map_structure(lambda *outputs: tf.stack(outputs, axis=1), *results)
    # The loop must be told the types of its outputs, which tracing finds.
    traced = tf.function(function, autograph=False).get_concrete_function(views[:, 0])
    views_first = tf.map_fn(
        lambda number: traced(tf.gather(views, number, axis=1)),
        tf.range(view_count),
        fn_output_signature=traced.output_dtypes,
        parallel_iterations=1,
    )
    return tf.nest.map_structure(lambda output: tf.transpose(output, [1, 0, 2]), views_first)


def random_pixels(*shape: int) -> np.ndarray:
    """Returns uint8 [SERVING_BATCH_SIZE, *shape, 3], the same each time."""
    return np.random.default_rng(0).integers(0, 256, (SERVING_BATCH_SIZE, *shape, 3), np.uint8)


def with_scores(logits: tf.Tensor, *, multi_label: bool = False) -> Tensors:
    """Returns what an exported classifier does: "logits", and their probabilities as "scores"."""
    scores = tf.sigmoid(logits) if multi_label else tf.nn.softmax(logits)
    return {"logits": logits, "scores": scores}
