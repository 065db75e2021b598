"""Configs: the keys, recipes, overrides and validation. Nothing here imports TensorFlow."""

from tftrain.config.loading import (
    Flat,
    default_config,
    flatten,
    load_recipe,
    resolve,
    with_values,
    without_cache,
)

__all__ = [
    "Flat",
    "default_config",
    "flatten",
    "load_recipe",
    "resolve",
    "with_values",
    "without_cache",
]
