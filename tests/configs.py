"""Makes configs and flags from keyword arguments, in which `__` stands for a dot.

Nothing here imports TensorFlow, though loading the toy recipe does.
"""

from pathlib import Path

from tftrain import config

ROOT = Path(__file__).parents[1]
TOY = str(ROOT / "tests" / "toy.py")


def as_overrides(keys):
    """train__steps=3 becomes {"train.steps": "3"}."""
    return {name.replace("__", "."): str(value) for name, value in keys.items()}


def as_flags(keys):
    """train__steps=3 becomes --config.train.steps=3."""
    return [f"--config.{name}={value}" for name, value in as_overrides(keys).items()]


def make_config(recipe=TOY, **keys):
    """Returns a recipe's resolved config, with these overrides."""
    return config.resolve(config.load_recipe(recipe), as_overrides(keys))
