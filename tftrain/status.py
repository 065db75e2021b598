"""Shows a row for each run: its state, step, best score, time left and the keys that differ.

Usage: python -m tftrain.status RUN...

It only reads, and skips whatever is not a run, so a pattern such as runs/* will do.
"""

import shlex
import sys
from collections.abc import Sequence

from tqdm import tqdm

from tftrain import cli, console
from tftrain.config import Flat
from tftrain.config.key import as_typed
from tftrain.console import log
from tftrain.errors import InputError, RunError
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.overview import Overview, read_overview

_HEADER = ("RUN", "STATE", "STEP", "BEST", "LEFT", "KEYS")
_MAX_VALUE_CHARACTERS = 40
_CONTEXT_CHARACTERS = 12  # Of a long value, before the place where the runs begin to differ.


def main(arguments: Sequence[str]) -> int:
    """Prints the table, and returns the exit status."""
    if cli.asks_for_help(arguments):
        print(__doc__)
        return 0
    if not arguments or any(argument.startswith("--") for argument in arguments):
        raise InputError("Name the runs' folders, with no flags, as in: tftrain status runs/*")
    overviews = {}
    for path in arguments:
        try:
            overviews[path] = read_overview(open_run(path, "RUN"))
        except (InputError, RunError) as error:
            print(f"Skipped: {_printable(str(error))}", file=sys.stderr)
    if not overviews:
        raise InputError("None of these is a run. Name folders that were given as --workdir.")
    console.show_log()
    log.info(_table(overviews))
    return 0


def _table(overviews: dict[str, Overview]) -> str:
    configs = [overview.values for overview in overviews.values()]
    differing = _differing_keys(configs)
    rows = [_HEADER]
    for path, overview in overviews.items():
        left = overview.seconds_left
        rows.append(
            (
                path,
                overview.state,
                f"{overview.step}/{overview.steps}",
                overview.best or "-",
                "-" if left is None else tqdm.format_interval(left),
                _describe_keys(overview.values, differing) or "-",
            )
        )
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _differing_keys(configs: list[Flat]) -> dict[str, set[str]]:
    """Returns the typed values of each key that differs. A run need not have other tasks' keys."""
    differing = {}
    for name in sorted({name for config in configs for name in config}):
        owners = [config for config in configs if name in config]
        tasks = {config["task"] for config in owners}
        is_absent = any(name not in config and config["task"] in tasks for config in configs)
        texts = {as_typed(config[name]) for config in owners}
        if len(texts) > 1 or is_absent:
            differing[name] = texts
    return differing


def _describe_keys(values: Flat, differing: dict[str, set[str]]) -> str:
    words = []
    for name, texts in differing.items():
        if name in values:
            words.append(f"{name}={shlex.quote(_shortened(as_typed(values[name]), texts))}")
    return " ".join(words)


def _shortened(text: str, all_texts: set[str]) -> str:
    """Cuts a long value down to the part in which it begins to differ from the most similar one."""
    if len(text) <= _MAX_VALUE_CHARACTERS:
        return text
    others = all_texts - {text}
    shared = max((_shared_length(text, other) for other in others), default=0)
    start = max(0, min(shared - _CONTEXT_CHARACTERS, len(text) - _MAX_VALUE_CHARACTERS))
    end = start + _MAX_VALUE_CHARACTERS
    return ("..." if start else "") + text[start:end] + ("..." if end < len(text) else "")


def _shared_length(first: str, second: str) -> int:
    """Returns the number of characters with which both texts begin."""
    shorter = min(len(first), len(second))
    return next((index for index in range(shorter) if first[index] != second[index]), shorter)


def _printable(text: str) -> str:
    """Escapes what would break a row or steer the terminal, and what the terminal cannot show."""
    escaped = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, errors="backslashreplace").decode(encoding)


if __name__ == "__main__":
    cli.exit_with(lambda: main(sys.argv[1:]))
