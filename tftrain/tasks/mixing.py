"""Mixup and CutMix inside a tower, by the entries "mix" and "box" that `Mixing` has drawn."""

from collections.abc import Collection

import tensorflow as tf

from tftrain.console import log
from tftrain.data.mixing import Mixing
from tftrain.task import Task, Tensors
from tftrain.tasks.common import is_users_method


def mixing_for(task: Task, *, kept: Collection[str] = ()) -> Mixing:
    """Returns what a task's training split is to draw.

    Only our `losses` is known to mix the pixels. For a user's, the keys are left to it, but for
    those in `kept`, which such a class could always count on.
    """
    alphas = {name: task.config.train[name] for name in ("mixup", "cutmix")}
    if is_users_method(task, "losses"):
        for name in [name for name in alphas if alphas[name] and name not in kept]:
            log.warning(
                f"tftrain does not apply train.{name}, since {type(task).__name__} has its own "
                "`losses`. To have it applied, override losses_from_outputs instead."
            )
            del alphas[name]
    return Mixing(**alphas)


def partners(rows: tf.Tensor) -> tf.Tensor:
    """Pairs each row with its mirror in the tower, which is as good as a random partner."""
    return tf.reverse(rows, [0])


def mixed_targets(targets: tf.Tensor, batch: Tensors) -> tf.Tensor:
    """Mixes the classes' shares, [n, classes], as the pixels are."""
    return _blend(targets, batch["mix"]) if "mix" in batch else targets


def mixed_pixels(pixels: tf.Tensor, batch: Tensors) -> tf.Tensor:
    """Mixes images or clips, [n, ..., height, width, 3]. A clip's frames all have the same box."""
    if "mix" not in batch:
        return pixels
    pixels = tf.cast(pixels, tf.float32)
    if "box" not in batch:
        return _blend(pixels, batch["mix"])
    rank = pixels.shape.rank
    top, left, bottom, right = (_by_row(side, rank) for side in tf.unstack(batch["box"], 4, 1))
    size = tf.shape(pixels)
    y = tf.cast(tf.range(size[-3]), tf.float32)[:, None, None]
    x = tf.cast(tf.range(size[-2]), tf.float32)[:, None]
    is_inside = (top <= y) & (y < bottom) & (left <= x) & (x < right)
    has_box = (top < bottom) & (left < right)
    pasted = tf.where(is_inside, partners(pixels), pixels)
    return tf.where(has_box, pasted, _blend(pixels, batch["mix"]))


def _blend(rows: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
    """Takes each row's share [n] of that row, and the rest from its partner."""
    shares = _by_row(shares, rows.shape.rank)
    return shares * rows + (1 - shares) * partners(rows)


def _by_row(values: tf.Tensor, rank: int) -> tf.Tensor:
    return tf.reshape(values, [-1] + [1] * (rank - 1))
