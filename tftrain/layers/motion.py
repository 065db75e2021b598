"""Sums up how the frames of a clip differ, from an image backbone's features of each."""

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

_FLOOR = 1e-4  # Of a mean square. It keeps a still clip, and its gradient, finite.


@keras.saving.register_keras_serializable("tftrain")
class ClipSummary(keras.Layer):
    """Gives named vectors for each clip. It has no weights, so it can be part of a frozen backbone.

    It takes the frames' features, [batch, time, channels], and their maps, [batch, time, height,
    width, channels].

    Returns:
        "appearance": the mean of the features.
        "trend": their slope over time.
        "change": for each channel of the maps, the logarithm of its mean square difference from
            frame to frame.
        "movers": the mean of the maps' cells, weighted towards those that change most.
        "flow": how the maps drift down and to the right, and how much in either sense. Maps of a
            single row or column have none.
    """

    @override
    def call(self, features: tf.Tensor, maps: tf.Tensor) -> dict[str, tf.Tensor]:
        frames, height, width = maps.shape[1:4]
        times = np.linspace(-1, 1, frames, dtype=np.float32)[:, None]
        squares = tf.square(maps[:, 1:] - maps[:, :-1])
        summary = {
            "appearance": tf.reduce_mean(features, 1),
            "trend": tf.reduce_mean(times * features, 1),
            "change": tf.reduce_mean(tf.math.log(tf.reduce_mean(squares, (2, 3)) + _FLOOR), 1),
            "movers": _movers(maps, squares),
        }
        return summary | {"flow": _flow(maps)} if min(height, width) > 1 else summary


def _movers(maps: tf.Tensor, squares: tf.Tensor) -> tf.Tensor:
    weights = tf.square(tf.reduce_mean(squares, -1, keepdims=True) + _FLOOR)
    weights /= tf.reduce_sum(weights, (2, 3), keepdims=True)
    between_frames = (maps[:, 1:] + maps[:, :-1]) / 2
    return tf.reduce_mean(tf.reduce_sum(weights * between_frames, (2, 3)), 1)


def _flow(maps: tf.Tensor) -> tf.Tensor:
    """Reichardt's detector: whether a cell's content turns up in its neighbour, or the reverse."""
    moving = maps - tf.reduce_mean(maps, 1, keepdims=True)
    energy = tf.reduce_mean(tf.square(moving), (1, 2, 3, 4)) + _FLOOR
    drifts = []
    for here, neighbour in (
        (moving[:, :, :-1], moving[:, :, 1:]),
        (moving[:, :, :, :-1], moving[:, :, :, 1:]),
    ):
        forwards = here[:, :-1] * neighbour[:, 1:]
        backwards = here[:, 1:] * neighbour[:, :-1]
        drifts.append(tf.reduce_mean(forwards - backwards, (2, 3, 4)) / energy[:, None])
    by_step = tf.stack(drifts, -1)
    return tf.reduce_mean(tf.concat([by_step, tf.abs(by_step)], -1), 1)
