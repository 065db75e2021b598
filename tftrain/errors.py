"""The errors that reach the user as one message, with no traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The user's input is wrong. The message names the file, line or key, and the fix."""


class UnreadableError(InputError):
    """One example cannot be loaded. `Split.load` raises it, with the file and the reason."""


class RunError(Exception):
    """The run cannot go on, for a reason that the message explains in full."""


class OutageError(RunError):
    """The data cannot be reached, through no fault of any example."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns " Did you mean ...?" with the nearest known word, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0.5)
    return f" Did you mean {nearest[0]}?" if nearest else ""


def abbreviate(names: Iterable[object], limit: int = 6) -> str:
    """Joins the first few names and counts the rest."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest
