"""Usage: tftrain COMMAND [FLAGS]. Each command has a --help.

doctor     tests this machine's devices, and says what to fix
check      reads a data set and builds the run, to find faults before training does
train      trains, or resumes
status     shows a row for each run: state, step, best score, time left and the keys that differ
evaluate   scores a checkpoint, or each one as it appears
predict    applies a run to unlabelled files
export     writes a SavedModel, or a Keras, safetensors or LiteRT file
score      scores result files of KITTI, of AVA or of your own lidar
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

_MODULE_COMMANDS = ("doctor", "check", "train", "status", "evaluate", "predict", "export", "score")
_OTHER_COMMANDS = ("demo", "recipes", "keys")


def main() -> None:
    """Runs the console script `tftrain`."""
    command, *arguments = sys.argv[1:] or ["--help"]
    sys.path.insert(0, "")  # As under python -m, a task's module may be in the current folder.
    if command == "demo":
        command = "train"
        arguments.insert(0, f"--flagfile={recipes.recipes_folder() / 'demo.flags'}")
    if command in _MODULE_COMMANDS:
        sys.argv[1:] = arguments
        runpy.run_module(f"tftrain.{command}", run_name="__main__")  # It exits.
    try:
        print(_text_of(command, arguments))
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _text_of(command: str, arguments: list[str]) -> str:
    """Returns the output of a command that only prints."""
    if {command, *arguments} & {"--help", "-h"} or command == "help":
        return __doc__
    if command == "--version":
        return tftrain.__version__
    if command == "recipes":
        return _list_recipes()
    if command == "keys":
        if len(arguments) != 1:
            raise InputError("Name one recipe, as in: tftrain keys video/small")
        return _list_keys(arguments[0].removeprefix("--config="))
    hint = suggestion(command, (*_MODULE_COMMANDS, *_OTHER_COMMANDS))
    raise InputError(f"Unknown command {command!r}.{hint} See --help.")


def _list_recipes() -> str:
    lines = []
    for name, path in recipes.shipped_recipes().items():
        docstring = ast.get_docstring(ast.parse(path.read_text(encoding="utf-8"))) or ""
        lines.append(f"{name:<34}{docstring.splitlines()[0]}")
    return "\n".join(lines)


def _list_keys(recipe: str) -> str:
    config = loading.resolve(recipes.load_recipe(recipe))
    keys = keys_of(config.task)
    lines = []
    for name, value in sorted(loading.flatten(config).items()):
        meaning = keys[name].meaning.strip() if name in keys else ""
        meaning = meaning or "A key of the task's own."
        lines.append(f"{name}={as_typed(value)}")
        lines.append(textwrap.indent(textwrap.fill(meaning, 96), "    "))
    return "\n".join(lines)


if __name__ == "__main__":
    main()
