"""Writes the tables of docs/config.md from the keys. A test checks that they are current.

Usage: python tools/config_docs.py
"""

from collections.abc import Iterable
from pathlib import Path

from tftrain.config import task_keys
from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.key import Key, as_typed

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
MARK = "<!-- The rest is written by tools/config_docs.py. -->\n"
SECTIONS = {
    "Every task": ENGINE_KEYS,
    "Every built-in task": task_keys.SHARED_KEYS,
    "All but `lidar`": task_keys.CLASS_KEYS,
    "`video`, `action`, `image` and `reid`": task_keys.PIXEL_KEYS,
    "`video` and `action`": task_keys.CLIP_KEYS,
    "`video`": task_keys.VIDEO_KEYS,
    "`action`": task_keys.ACTION_KEYS,
    "`image` and `reid`": task_keys.PICTURE_KEYS,
    "`image`": task_keys.IMAGE_KEYS,
    "`reid`": task_keys.REID_KEYS,
    "`lidar`": task_keys.LIDAR_KEYS,
    "`points`": task_keys.POINTS_KEYS,
}


def _table(keys: Iterable[Key]) -> str:
    lines = ["| Key | Default | Meaning | Free |", "|---|---|---|---|"]
    for key in keys:
        free = "yes" if key.harmless else ""
        lines.append(f"| `{key.name}` | {as_typed(key.default)} | {key.meaning} | {free} |")
    return "\n".join(lines)


def current_page() -> str:
    head = PAGE.read_text(encoding="utf-8").partition(MARK)[0]
    return (
        head
        + MARK
        + "".join(f"\n## {title}\n\n{_table(keys)}\n" for title, keys in SECTIONS.items())
    )


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
