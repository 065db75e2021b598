"""Rewords messages for callers in Python, who pass arguments where the commands take flags.

Messages are written once, with flags, so the code that both share need not know who called it.
"""

import contextlib
import logging
import re
from collections.abc import Iterator

from tftrain.console import log
from tftrain.errors import InputError, RunError

_ARGUMENT_OF = {
    "checkpoint": "checkpoint",
    "config": "config",
    "devices": "devices",
    "format": "format",
    "gallery": "gallery",
    "input": "inputs",
    "name": "name",
    "output": "output",
    "picture": "picture",
    "report": "report",
    "top": "top",
    "workdir": "workdir",
}
_SWITCHES = ("allow_changes", "overwrite", "timeline")

_COMMAND_OR_FLAG = re.compile(
    r"""
    tftrain[ .][a-z]+\ --[^\n`]*      # A whole command, which is meant for a shell.
    | (?<![^\s`(]) --(?P<flag>[a-z_]+) (?:\.(?P<key>\w+(?:\.\w+)*))?
      (?: =(?P<value>\S*?) )?
      (?= [.,:;`)]* (?:\s|$) )        # The sentence's punctuation is no part of the value.
    """,
    re.VERBOSE,
)


@contextlib.contextmanager
def for_python() -> Iterator[None]:
    """Has the block's errors and log name arguments, such as allow_changes=True, and not flags."""

    def reword(record: logging.LogRecord) -> bool:
        record.msg = with_arguments(record.getMessage())
        record.args = ()
        return True

    log.addFilter(reword)
    try:
        yield
    except (InputError, RunError) as error:
        error.args = (with_arguments(str(error)),)
        raise
    finally:
        log.removeFilter(reword)


def with_arguments(message: str) -> str:
    """Replaces each flag in a message by the argument of `tftrain.api` that does its job."""
    return _COMMAND_OR_FLAG.sub(_as_argument, message)


def _as_argument(match: re.Match[str]) -> str:
    flag, key, value = match.group("flag", "key", "value")
    if flag in _SWITCHES:
        return f"{flag}=True"
    if flag == "config" and key:
        return f'overrides={{"{key}": "{"VALUE" if value is None else value}"}}'
    if flag not in _ARGUMENT_OF or key:
        return match[0]
    argument = _ARGUMENT_OF[flag]
    return argument if value is None else f'{argument}="{value}"'
