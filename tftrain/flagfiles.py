"""Splits a command line into flags, with each flagfile read in its place.

absl cannot do this part: it knows no `--config.KEY`, and misreads a flagfile with a BOM.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tftrain.errors import InputError

# Lines get pasted from shell scripts, with their quotes, comments and backslashes.
_LINE = re.compile(
    r"""
    (--?[\w.]+)                         # The name.
    (?:
        (?: \s*=\s* | \s++(?![\#\\]) )  # An equals sign, or spaces that no comment follows.
        (?: "([^"]*)" | '([^']*)' | (.*?) )  # The value, quoted or not.
    )?
    (?: \s+\#.* | \s+\\ )?              # A comment, or a shell's continuation mark.
    """,
    re.VERBOSE,
)


class Flag(NamedTuple):
    """A flag's name without its dashes, and its value, which is None if it was given none."""

    name: str
    value: str | None


def read_flags(arguments: Sequence[str], open_files: tuple[Path, ...] = ()) -> Iterator[Flag]:
    """Yields the flags in order. `open_files` are the flagfiles that led to these arguments."""
    remaining = list(arguments)
    while remaining:
        flag = _take_flag(remaining)
        if flag.name != "flagfile":
            yield flag
            continue
        path = Path(flag.value or "").expanduser().resolve()
        if path in open_files:
            raise InputError(f"The flagfile {path} includes itself. Remove that line.")
        yield from read_flags(_read_flagfile(path), (*open_files, path))


def _take_flag(arguments: list[str]) -> Flag:
    """Removes the first flag from the list: --name=value, --name value, or --name alone."""
    argument = arguments.pop(0)
    if not argument.startswith("-"):
        raise InputError(f"Unexpected argument {argument!r}. Write flags as --name=value.")
    name, equals, value = argument.lstrip("-").partition("=")
    if equals:
        return Flag(name, value)
    if arguments and not arguments[0].startswith("--"):
        return Flag(name, arguments.pop(0))
    return Flag(name, None)


def _read_flagfile(path: Path) -> list[str]:
    """Returns the file's flags as arguments of a command line."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the flagfile {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None
    arguments = []
    for number, raw_line in enumerate(text.splitlines(), 1):
        line = raw_line.strip()
        if not line or line.startswith(("#", "//")):
            continue
        match = _LINE.fullmatch(line)
        if not match:
            raise InputError(f"{path}, line {number}: expected --name=value, found {line!r}.")
        arguments.append("=".join(group for group in match.groups() if group is not None))
    return arguments
