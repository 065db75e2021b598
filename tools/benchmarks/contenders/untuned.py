"""The fastest way to feed arrays to Keras's `fit`."""

import numpy as np
import tensorflow as tf


def untuned(arrays: tuple[np.ndarray, ...], batch_size: int) -> tf.data.Dataset:
    """Spares Keras the wait for tf.data's tuner, which on arrays ends every pass."""
    tensors = [tf.constant(array) for array in arrays]
    indices = tf.data.Dataset.range(len(arrays[0])).shuffle(len(arrays[0])).batch(batch_size)
    batches = indices.map(lambda rows: tuple(tf.gather(each, rows) for each in tensors))
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.prefetch(2).with_options(options)
