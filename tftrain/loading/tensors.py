"""Hands loaded arrays to TensorFlow, the large ones without a copy."""

import numpy as np
import tensorflow as tf

from tftrain.loading.buffers import ALIGNMENT, aligned_bytes
from tftrain.loading.layout import Layout
from tftrain.task import Arrays, Tensors


def host_tensors(arrays: Arrays) -> Tensors:
    """Returns arrays as tensors in the host's memory. Do not write to the arrays afterwards.

    A tensor that shares an array's memory keeps that array alive, and with it the batch's buffer.
    """
    return {name: _host_tensor(array) for name, array in arrays.items()}


def towers_spec(layout: Layout) -> dict[str, tf.TensorSpec]:
    """Returns the shapes and types of one device's towers, with the open sizes left unknown."""
    spec = {}
    for name, column in layout.columns.items():
        tower_shape = [None] * column.open_axes + list(column.shape[column.open_axes :])
        spec[name] = tf.TensorSpec([layout.parts, *tower_shape], tf.as_dtype(column.dtype))
    return spec


def _host_tensor(array: np.ndarray) -> tf.Tensor:
    if array.dtype.kind not in "biuf" or not array.size:
        with tf.device("/device:CPU:0"):
            return tf.constant(array)
    # Even with this copy, DLPack takes a fraction of the time of tf.constant.
    if array.ctypes.data % ALIGNMENT or not array.flags.carray:
        copy = np.ndarray(array.shape, array.dtype, aligned_bytes(array.nbytes))
        copy[...] = array
        array = copy
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
