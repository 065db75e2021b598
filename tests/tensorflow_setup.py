"""Starts one TensorFlow, with four logical CPUs, for all the tiers that need it."""

import pytest

from tftrain import runtime

runtime.import_tensorflow()

import keras  # noqa: E402
import tensorflow as tf  # noqa: E402
from tensorflow.python.framework.config import disable_op_determinism  # noqa: E402

from tftrain.engine.distribute.devices import claim_devices  # noqa: E402

# These tidy a traceback by wrapping every operation and layer, which slows all tracing.
tf.debugging.disable_traceback_filtering()
keras.config.disable_traceback_filtering()
claim_devices("cpu:4")
tf.config.list_logical_devices()  # Starts TensorFlow, which fixes its devices.


@pytest.fixture(autouse=True)
def ordinary_kernels():
    """A deterministic run switches the whole process over, which must not reach the next test."""
    disable_op_determinism()
