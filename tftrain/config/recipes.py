"""Recipes: Python files with a `get_config()`, shipped with tftrain or written by a user."""

import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path

from ml_collections import ConfigDict

from tftrain import runtime
from tftrain.config.loading import Flat, flatten
from tftrain.errors import InputError, suggestion

_PACKAGE = Path(__file__).parents[1]


def recipes_folder() -> Path:
    """Returns configs/, which a wheel holds inside the package and a checkout beside it."""
    installed = _PACKAGE / "configs"
    return installed if installed.is_dir() else _PACKAGE.parent / "configs"


def shipped_recipes() -> dict[str, Path]:
    """Returns the file of each shipped recipe, under a name such as "video/small"."""
    files = sorted(recipes_folder().glob("*/*.py"))
    return {f"{file.parent.name}/{file.stem}": file for file in files}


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
    path = _find_recipe(name)
    runtime.set_environment()  # A user's recipe may share its file with a task or a network.
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        config = get_config() if callable(get_config) else None
    except Exception as error:
        raise InputError(_describe_failure(path, error)) from None
    if not isinstance(config, ConfigDict | Mapping):
        raise InputError(f"{path} must define get_config(), and that must return a ConfigDict.")
    return flatten(config)


def _find_recipe(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    shipped = shipped_recipes()
    if name not in shipped:
        raise InputError(
            f"--config={name} is neither a file nor a shipped recipe."
            f"{suggestion(name, shipped)} The recipes are {', '.join(shipped)}."
        )
    return shipped[name]


def _describe_failure(recipe: Path, error: Exception) -> str:
    """Names the recipe's last line that ran, in place of a traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(recipe)]
    location = f"{recipe}, line {lines[-1]}" if lines else recipe
    reason = " ".join(str(error).split())
    return f"{location}: {type(error).__name__}: {reason}"
