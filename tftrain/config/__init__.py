"""Configs: the keys, recipes, overrides and validation.

Nothing here imports TensorFlow, except to read the keys of a user's task from its class.
"""

from tftrain.config.loading import (
    Flat,
    default_config,
    flatten,
    resolve,
    resolve_stored,
    with_values,
    without_cache,
)
from tftrain.config.recipes import load_recipe

__all__ = [
    "Flat",
    "default_config",
    "flatten",
    "load_recipe",
    "resolve",
    "resolve_stored",
    "with_values",
    "without_cache",
]
