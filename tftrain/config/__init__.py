"""Configs: the keys, recipes, overrides and validation. Nothing here imports TensorFlow."""

from tftrain.config.loading import (
    Flat,
    default_config,
    flatten,
    resolve,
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
    "with_values",
    "without_cache",
]
