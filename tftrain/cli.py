"""What the commands share: flags, config overrides and exit statuses."""

import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from absl import flags

from tftrain import console
from tftrain.config.rules import local_path
from tftrain.errors import InputError, RunError, suggestion
from tftrain.flagfiles import read_flags

Overrides = dict[str, str]  # The text of each --config.KEY, by key.

_COMMON_HELP = """\
  --config.KEY=VALUE: Overrides a config key. Write lists as a,b.
  --flagfile=FILE: Reads more flags from a file, one per line. Later flags win."""


def run(main: Callable[[Overrides], int], values: flags.FlagValues, usage: str | None) -> NoReturn:
    """Parses the command line into `values`, calls `main` and exits with its status."""

    def command() -> int:
        if asks_for_help(sys.argv[1:]):
            print(f"{usage}\nFlags:\n{_flag_help(values)}\n{_COMMON_HELP}")
            return 0
        overrides = parse(sys.argv[1:], values)
        console.show_log()
        return main(overrides)

    exit_with(command)


def asks_for_help(arguments: Sequence[str]) -> bool:
    """Whether a command line has --help, in any of its forms."""
    return not {"--help", "-h", "--helpshort", "--helpfull"}.isdisjoint(arguments)


def exit_with(command: Callable[[], int]) -> NoReturn:
    """Exits with the status that the command returns, or with its error as one message."""
    try:
        sys.exit(command())
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def define_devices(values: flags.FlagValues) -> None:
    """Adds the flag --devices."""
    meaning = "The devices to use: auto, gpu:0,1 for those GPUs, or cpu:4 for four logical CPUs."
    flags.DEFINE_string("devices", "auto", meaning, values)


def define_checkpoint(values: flags.FlagValues) -> None:
    """Adds the flag --checkpoint, for the commands that use a trained model."""
    meaning = (
        "The checkpoint to use: best (or the latest, if none was evaluated), latest or a step."
    )
    flags.DEFINE_string("checkpoint", "best", meaning, values)


def define_overwrite(values: flags.FlagValues) -> None:
    """Adds the flag --overwrite, for the commands that write outside the run."""
    meaning = "Also replace files that tftrain did not write. Inputs are never replaced."
    flags.DEFINE_bool("overwrite", False, meaning, values)


def existing_path(values: flags.FlagValues, name: str) -> Path:
    """Returns the file or folder that a flag names, which must exist."""
    if not values[name].value:
        raise InputError(f"--{name} is missing. See --help.")
    path = local_path(str(values[name].value), f"--{name}")
    if not path.exists():
        raise InputError(f"--{name} is {path}, which does not exist.")
    return path


def parse(arguments: Sequence[str], values: flags.FlagValues) -> Overrides:
    """Sets the flags in `values` and returns the text of each `--config.KEY`."""
    overrides: Overrides = {}
    for_absl = []
    for name, value in read_flags(arguments):
        if name.startswith("config."):
            overrides[name.removeprefix("config.")] = "true" if value is None else value
        elif name not in values and name.removeprefix("no") not in values:
            raise _unknown_flag(name, values)
        elif value is not None:
            for_absl.append(f"--{name}={value}")
        elif name in values and not values[name].boolean:
            raise InputError(f"--{name} needs a value: --{name}=VALUE.")
        else:
            for_absl.append(f"--{name}")
    try:
        values(["tftrain", *for_absl])
    except flags.Error as error:
        raise InputError(f"{error} See --help.") from None
    return overrides


def _flag_help(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = f" Default: {flag.default}." if flag.default else ""
        text = f"--{name}: {flag.help}{default}"
        lines.append(flags.text_wrap(text, length=100, indent=" " * 6, firstline_indent="  "))
    return "\n".join(lines)


def _unknown_flag(name: str, values: flags.FlagValues) -> InputError:
    if "." in name or name == "seed":
        return InputError(f"Unknown flag --{name}. Did you mean --config.{name}?")
    known = [f"--{flag}" for flag in [*values, "flagfile"]]
    return InputError(f"Unknown flag --{name}.{suggestion(f'--{name}', known)}")
