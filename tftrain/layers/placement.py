"""Which implementation the layers use."""

import tensorflow as tf


def on_cpu() -> bool:
    """Whether the process computes on the CPU. `--devices=cpu` hides any GPU."""
    return not tf.config.get_visible_devices("GPU")


def under_xla() -> bool:
    """Whether the function that is being traced will be compiled."""
    return tf.__internal__.get_enclosing_xla_context() is not None
