"""Prints the doctor's findings, in a form that can be pasted into a bug report."""

import textwrap
from pathlib import Path

_INDENT = " " * 9


class Report:
    """Prints each finding as it comes, and counts the faults.

    Attributes:
        faults: how many findings would stop a run, or make it wrong.
    """

    def __init__(self) -> None:
        self.faults = 0

    def section(self, title: str) -> None:
        """Starts a group of findings."""
        print(f"\n{title}", flush=True)

    def fact(self, text: str) -> None:
        """States something that is neither good nor bad."""
        self._print("", text)

    def passed(self, text: str) -> None:
        """States that a test went well."""
        self._print("ok", text)

    def note(self, text: str) -> None:
        """States something that only costs time."""
        self._print("note", text)

    def fault(self, text: str, fix: str) -> None:
        """States what is wrong, and what to do about it."""
        self.faults += 1
        self._print("FAULT", f"{text}\nFix: {fix}")

    def _print(self, label: str, text: str) -> None:
        anonymous = text.replace(f"{Path.home()}/", "~/")
        print(f"  {label:<7}{textwrap.indent(anonymous, _INDENT).lstrip()}", flush=True)
