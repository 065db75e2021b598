"""Usage: tftrain COMMAND [FLAGS]. Each command has a --help.

check      reads a data set and builds the run, to find faults before training does
train      trains, or resumes
evaluate   scores a checkpoint, or each one as it appears
predict    applies a run to unlabelled files
export     writes a SavedModel, or a Keras, safetensors or LiteRT file
score      scores KITTI's or AVA's result files
demo       trains on generated videos, on two replicas; it takes train's flags
recipes    lists the shipped recipes
keys NAME  prints a recipe's keys, with their values and meanings
"""

import ast
import runpy
import sys
import textwrap

import tftrain
from tftrain.config import loading, recipes
from tftrain.config.key import as_typed
from tftrain.config.task_spec import keys_of
from tftrain.errors import InputError, suggestion

_MODULES = ("check", "train", "evaluate", "predict", "export", "score")


def main() -> None:
    command, *rest = sys.argv[1:] or ["--help"]
    sys.path.insert(0, "")  # As under python -m, a task's module may be in the current folder.
    if command == "demo":
        command, rest = "train", [f"--flagfile={recipes.recipes_folder() / 'demo.flags'}", *rest]
    if command in _MODULES:
        sys.argv[1:] = rest
        runpy.run_module(f"tftrain.{command}", run_name="__main__")
    try:
        print(_answer(command, rest))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _answer(command: str, rest: list[str]) -> str:
    if {command, *rest} & {"--help", "-h"} or command == "help":
        return __doc__
    if command == "--version":
        return tftrain.__version__
    if command == "recipes":
        return _recipes()
    if command != "keys":
        known = (*_MODULES, "demo", "recipes", "keys")
        raise InputError(f"Unknown command {command!r}.{suggestion(command, known)} See --help.")
    if len(rest) != 1:
        raise InputError("Name one recipe, as in: tftrain keys video/small")
    return _keys(rest[0].removeprefix("--config="))


def _recipes() -> str:
    lines = []
    for name, path in recipes.shipped_recipes().items():
        about = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
        lines.append(f"{name:<34}{about.splitlines()[0]}")
    return "\n".join(lines)


def _keys(recipe: str) -> str:
    values = loading.flatten(loading.resolve(recipes.load_recipe(recipe)))
    keys, lines = keys_of(values["task"]), []
    for name, value in sorted(values.items()):
        meaning = keys[name].meaning if name in keys else "A key of the task's own."
        lines += [f"{name}={as_typed(value)}", textwrap.indent(textwrap.fill(meaning, 96), "    ")]
    return "\n".join(lines)


if __name__ == "__main__":
    main()
