"""Keras layers that pick their implementation by device."""

import importlib
import pkgutil


def register_all() -> None:
    """Imports every module of this package, so that Keras can load a .keras file that uses it."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
