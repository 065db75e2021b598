"""Keras layers that pick their implementation by device. The names in `__all__` are public."""

import importlib
import pkgutil

from tftrain.layers.convolution import Conv
from tftrain.layers.normalization import BatchNorm
from tftrain.layers.srtg import SRTG

__all__ = ["SRTG", "BatchNorm", "Conv"]


def register_all() -> None:
    """Imports every module of this package, so that Keras can load a .keras file that uses it."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
