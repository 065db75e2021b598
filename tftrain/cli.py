"""What the commands share: flags, flagfiles, config overrides and exit statuses."""

import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from absl import flags

from tftrain import console
from tftrain.config.rules import local_path
from tftrain.errors import InputError, RunError, suggestion

Overrides = dict[str, str]

_COMMON_HELP = """\
  --config.KEY=VALUE: Overrides a config key. Write lists as a,b.
  --flagfile=FILE: Reads more flags from a file, one per line. Later flags win."""


def run(main: Callable[[Overrides], int], values: flags.FlagValues, usage: str | None) -> NoReturn:
    """Parses the command line into `values`, calls `main` and exits with its status."""
    try:
        if {"--help", "-h", "--helpshort", "--helpfull"} & set(sys.argv[1:]):
            print(f"{usage}\nFlags:\n{_flag_help(values)}\n{_COMMON_HELP}")
            sys.exit(0)
        overrides = parse(sys.argv[1:], values)
        console.show_log()
        sys.exit(main(overrides))
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def define_devices(values: flags.FlagValues) -> None:
    meaning = "auto, gpu:0,1 for those GPUs, or cpu:4 for four logical CPUs."
    flags.DEFINE_string("devices", "auto", meaning, values)


def define_checkpoint(values: flags.FlagValues) -> None:
    meaning = "best (or the latest, if none was evaluated), latest or a step."
    flags.DEFINE_string("checkpoint", "best", meaning, values)


def existing(values: flags.FlagValues, name: str) -> Path:
    """The file or folder that a flag names."""
    if not values[name].value:
        raise InputError(f"--{name} is missing. See --help.")
    path = local_path(str(values[name].value), f"--{name}")
    if not path.exists():
        raise InputError(f"--{name} is {path}, which does not exist.")
    return path


def _flag_help(values: flags.FlagValues) -> str:
    lines = []
    for name in values:
        flag = values[name]
        default = f" Default: {flag.default}." if flag.default else ""
        lines.append(flags.text_wrap(f"--{name}: {flag.help}{default}", 100, " " * 6, "  "))
    return "\n".join(lines)


def parse(arguments: Sequence[str], values: flags.FlagValues) -> Overrides:
    """Sets the flags in `values` and returns the text of each `--config.KEY`."""
    overrides: Overrides = {}
    plain = []
    for name, value in _pairs(arguments, ()):
        if name.startswith("config."):
            overrides[name.removeprefix("config.")] = "true" if value is None else value
        elif name in values or name.removeprefix("no") in values:
            if value is None and name in values and not values[name].boolean:
                raise InputError(f"--{name} needs a value: --{name}=VALUE.")
            plain.append(f"--{name}" if value is None else f"--{name}={value}")
        else:
            known = [f"--{flag}" for flag in [*values, "flagfile"]]
            hint = f" Did you mean --config.{name}?" if "." in name or name == "seed" else ""
            raise InputError(f"Unknown flag --{name}.{hint or suggestion(f'--{name}', known)}")
    try:
        values(["tftrain", *plain])
    except flags.Error as error:
        raise InputError(f"{error} See --help.") from None
    return overrides


def _pairs(
    arguments: Sequence[str], open_files: tuple[Path, ...]
) -> Iterator[tuple[str, str | None]]:
    """Yields each flag's name and value, with flagfiles read in place.

    absl cannot do this part: it knows no `--config.KEY`, and misreads a flagfile with a BOM.
    """
    waiting = list(arguments)
    while waiting:
        word = waiting.pop(0)
        if not word.startswith("-"):
            raise InputError(f"Unexpected argument {word!r}. Write flags as --name=value.")
        name, equals, text = word.lstrip("-").partition("=")
        value = text if equals else None
        if value is None and waiting and not waiting[0].startswith("--"):
            value = waiting.pop(0)
        if name != "flagfile":
            yield name, value
            continue
        path = Path(value or "").expanduser().resolve()
        if path in open_files:
            raise InputError(f"The flagfile {path} includes itself. Remove that line.")
        yield from _pairs(_read_flagfile(path), (*open_files, path))


def _read_flagfile(path: Path) -> list[str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"Cannot read the flagfile {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
    arguments = []
    for number, line in enumerate((line.strip() for line in lines), 1):
        if not line or line.startswith(("#", "//")):
            continue
        # Lines get pasted from shell scripts, with their quotes, comments and backslashes.
        match = re.fullmatch(
            r"""(--?[\w.]+)(?:(?:\s*=\s*|\s+(?![#\\]))(?:"([^"]*)"|'([^']*)'|(.*?)))?"""
            r"(?:\s+#.*|\s+\\)?",
            line,
        )
        if not match:
            raise InputError(f"{path}, line {number}: expected --name=value, found {line!r}.")
        arguments.append("=".join(part for part in match.groups() if part is not None))
    return arguments
