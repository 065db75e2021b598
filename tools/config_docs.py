"""Writes the tables of docs/config.md from the keys. A test checks that they are current.

Usage: python tools/config_docs.py
"""

import collections
from collections.abc import Iterable
from pathlib import Path

from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.key import Key, as_typed
from tftrain.config.task_spec import spec_of
from tftrain.tasks import BUILT_IN_TASKS, FIT

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
MARK = "<!-- The rest is written by tools/config_docs.py. -->\n"


def sections() -> dict[str, list[Key]]:
    """Groups the keys by the tasks that have them, the most widely shared first."""
    tasks_of: dict[Key, list[str]] = collections.defaultdict(list)
    for task in BUILT_IN_TASKS:
        for key in spec_of(task).keys:
            tasks_of[key].append(task)
    grouped = {"Every task": list(ENGINE_KEYS)}
    for key in sorted(tasks_of, key=lambda key: -len(tasks_of[key])):
        grouped.setdefault(_title(tasks_of[key]), []).append(key)
    return grouped


def _title(tasks: list[str]) -> str:
    if set(tasks) == BUILT_IN_TASKS.keys() - {FIT}:
        return f"Every built-in task but `{FIT}`"
    *others, last = (f"`{task}`" for task in tasks)
    return f"{', '.join(others)} and {last}" if others else last


def _table(keys: Iterable[Key]) -> str:
    lines = [
        "| Key | Default | Meaning | At most | May change on resume |",
        "|---|---|---|---|---|",
    ]
    for key in keys:
        may_change = "yes" if key.free_on_resume else ""
        maximum = "" if key.maximum is None else f"{key.maximum:,}"
        cells = (f"`{key.name}`", as_typed(key.default), key.meaning, maximum, may_change)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def current_page() -> str:
    """Returns the page's own introduction, followed by a table for each section."""
    introduction = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    tables = [f"\n## {title}\n\n{_table(keys)}\n" for title, keys in sections().items()]
    return introduction + MARK + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
