"""Starts TensorFlow for this tier."""

from tests.tensorflow_setup import ordinary_kernels  # noqa: F401
