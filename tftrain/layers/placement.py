"""Which implementation the layers use."""

import tensorflow as tf


def on_cpu() -> bool:
    """Whether the process computes on the CPU. `--devices=cpu` hides any GPU."""
    return not tf.config.get_visible_devices("GPU")
