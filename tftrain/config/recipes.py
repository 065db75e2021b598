"""Recipes: Python files with a `get_config()`, shipped with tftrain or written by a user."""

import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.config.loading import Flat, flatten
from tftrain.errors import InputError, suggestion

_PACKAGE = Path(__file__).parents[1]


def recipes_folder() -> Path:
    """The wheel holds configs/ inside the package; a checkout holds it beside."""
    return _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_recipes() -> dict[str, Path]:
    return {f"{x.parent.name}/{x.stem}": x for x in sorted(recipes_folder().glob("*/*.py"))}


def shipped_name(requested: str) -> str | None:
    """Returns the recipe's name that a `--config` stands for, or None for a user's own file.

    A path to a shipped recipe's file counts as its name.
    """
    path = Path(requested).expanduser()
    if not path.is_file():
        return requested
    names = (name for name, file in shipped_recipes().items() if file.samefile(path))
    return next(names, None)


def load_recipe(name: str) -> Flat:
    """Runs `get_config()` of a Python file, given by its path or a shipped recipe's name."""
    shipped = shipped_recipes()
    path = Path(name).expanduser()
    if not path.is_file():
        if name not in shipped:
            raise InputError(
                f"--config={name} is neither a file nor a shipped recipe."
                f"{suggestion(name, shipped)} The recipes are {', '.join(shipped)}."
            )
        path = shipped[name]
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if callable(get_config) else None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        reason = " ".join(str(error).split())
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {reason}") from None
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{path} must define get_config(), and that must return a ConfigDict.")
    return flatten(config)
