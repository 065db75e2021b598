"""Keras layers that pick their implementation by device."""
