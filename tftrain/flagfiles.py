"""Splits a command line into flags, with each flagfile read in its place.

absl cannot do this part: it knows no `--config.KEY`, and misreads a flagfile with a BOM.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tftrain.config.rules import local_path
from tftrain.errors import InputError

_MAX_BYTES = 2**20
_MAX_LINE_CHARACTERS = 10_000
_ANOTHER_FLAG = re.compile(r"(^|\s)--[A-Za-z]")

# Lines get pasted from shell scripts, with their quotes, comments and backslashes.
_LINE = re.compile(
    r"""
    (--?[\w.]+)                         # The name.
    (?:
        (?: \s*=(?:\s++(?![\#\\]))? | \s++(?![\#\\]) )  # = or spaces, but none before a comment.
        (?: "([^"]*)" | '([^']*)' | (?P<unquoted>.*?) )  # The value.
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
        path = local_path(flag.value or "", "--flagfile")
        if path in open_files:
            raise InputError(f"The flagfile {path} includes itself. Remove that line.")
        # Not the resolved path, which for a shell's <(...) names nothing that can be opened.
        lines = read_flagfile(Path(flag.value or "").expanduser())
        yield from read_flags(lines, (*open_files, path))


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


def read_flagfile(path: Path) -> list[str]:
    """Returns the file's flags as arguments of a command line."""
    arguments = []
    for number, raw_line in enumerate(_read_text(path).splitlines(), 1):
        line = raw_line.strip()
        if line and not line.startswith(("#", "//")):
            arguments.append(_as_argument(line, f"{path}, line {number}"))
    return arguments


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:  # It may be a pipe, which has no size to ask for.
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"The flagfile {path} is larger than 1 MiB. Check --flagfile.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the flagfile {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.") from None


def _as_argument(line: str, location: str) -> str:
    if len(line) > _MAX_LINE_CHARACTERS:
        raise InputError(f"{location}: it is longer than {_MAX_LINE_CHARACTERS:,} characters.")
    match = _LINE.fullmatch(line)
    if not match or "\0" in line:
        raise InputError(f"{location}: expected --name=value, found {line!r}.")
    if _ANOTHER_FLAG.search(match["unquoted"] or ""):
        raise InputError(
            f"{location}: {line!r} holds two flags. Give each a line, or if that is all one "
            "value, put it in quotes."
        )
    return "=".join(group for group in match.groups() if group is not None)
