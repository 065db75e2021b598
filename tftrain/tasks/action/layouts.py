"""Finds the annotations of people's actions: AVA's files, or a table."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.layout import SPLIT_NAMES, hold_out_groups, named_classes
from tftrain.data.labels.listing import class_numbers, in_order
from tftrain.errors import InputError
from tftrain.tasks.action import ava
from tftrain.tasks.action.ava import Row
from tftrain.tasks.action.clips import AnnotatedClip, Videos, ava_moments, table_moments
from tftrain.tasks.action.table import TABLE_SUFFIXES, Action, is_action_table, read_actions

_NOT_LABELS = r"exclud|includ|timestamps|predict|detect|propos|result|file_names"
_WHOLE = ("actions", "annotations", "labels")
_AVA_CLASSES, _AVA_SCORED_CLASSES = 80, 60


class ActionLayout:
    def __init__(self, root: Path, data: ConfigDict) -> None:
        self._root = root
        self._data = data
        self._videos = Videos(root)
        places = [root, *(x for x in folders.subfolders(root) if "annotation" in x.name.lower())]
        self._files = [path for place in places for path in folders.entries(place)]
        self._read = functools.cache(self._read_file)
        self._held_out = functools.cache(self._hold_out)
        source = self._file("train") or self._file("eval")
        if source is None:
            raise InputError(
                f"{root} has no annotations, nor has its annotations/. Add AVA's ava_train*.csv, "
                "or a table named train.csv or actions.csv, or set data.train."
            )
        self._source = source
        self.is_table = is_action_table(source)

    def classes(self) -> list[str]:
        if not self.is_table:
            return list(self.label_map.values())
        labels = (action.label for action in self._read(self._source))
        return named_classes(self._root, self._data) or in_order(labels)

    def moments(self, split: str, classes: Sequence[str]) -> tuple[list[AnnotatedClip], Path]:
        """Also returns the file that they come from."""
        if self._data.hold_out or not self._items("eval")[1]:
            source, moments = self._held_out(tuple(classes))
            return moments[split], source
        return self._own(split, classes)

    def detections(
        self, path: Path, min_score: float, videos: Sequence[str]
    ) -> list[AnnotatedClip]:
        """A detector's boxes in those videos."""
        rows, wanted = ava.read_rows(self._root / path, True, False), set(videos)
        rows = [x for x in self._included(rows) if x.score >= min_score and x.key[0] in wanted]
        if not rows:
            raise InputError(
                f"{path} has no box of the evaluation's videos that scores {min_score:g}. "
                "Check eval.boxes, or lower eval.min_score."
            )
        return ava_moments(path, rows, {}, self._videos, self._data)

    @functools.cached_property
    def label_map(self) -> dict[int, str]:
        """Of several, the shortest: AVA's published scores are over 60 of its 80 classes."""
        if self._data.classes:
            return ava.read_label_map(self._root / self._data.classes)
        if maps := [ava.read_label_map(x) for x in self._files if x.suffix == ".pbtxt"]:
            return min(maps, key=len)
        ids = {row.action for split in SPLIT_NAMES for row in self._items(split)[1] if row.action}
        return {number: str(number) for number in sorted(ids)}

    @functools.cached_property
    def action_ids(self) -> tuple[int, ...]:
        """AVA's id of each class. A table names its classes, and has none."""
        if self._data.action_ids or self.is_table:
            return self._data.action_ids
        return tuple(self.label_map)

    def _file(self, split: str) -> Path | None:
        if named := self._data[split]:
            if not (self._root / named).is_file():
                raise InputError(f"data.{split} is {named}, which {self._root} does not hold.")
            return self._root / named
        tables = [
            path
            for path in reversed(self._files)  # So that v2.2 comes before v2.1.
            if folders.suffix_of(path.name) in TABLE_SUFFIXES
            and not re.search(_NOT_LABELS, path.name.lower())
        ]
        tables.sort(key=lambda path: TABLE_SUFFIXES.index(folders.suffix_of(path.name)))
        names = SPLIT_NAMES[split] + (_WHOLE if split == "train" else ())
        found = (x for name in names for x in tables if name in re.split(r"[\W_]", x.stem.lower()))
        return next(found, None)

    def _read_file(self, path: Path) -> list:
        if self.is_table:
            return read_actions(path, self._data.trust_pickle)
        return self._included(ava.read_rows(path))

    def _included(self, rows: list[Row]) -> list[Row]:
        usual = [x for x in self._files if "excluded" in x.name.lower() and x.suffix == ".csv"]
        paths = [self._root / self._data.excluded] if self._data.excluded else usual
        excluded = {key for path in paths for key in ava.read_timestamps(path)}
        return [row for row in rows if row.key not in excluded]

    def _items(self, split: str) -> tuple[Path, list]:
        """A split's rows or actions: from a file of its own, or by a table's split column."""
        path = self._file(split)
        items = self._read(path or self._source)
        if self.is_table and (path or self._source) == self._source and not self._file("eval"):
            given = {action.split for action in items}
            if name := next((name for name in SPLIT_NAMES[split] if name in given), None):
                return self._source, [action for action in items if action.split == name]
        return path or self._source, items if path else []

    def _own(self, split: str, classes: Sequence[str]) -> tuple[list[AnnotatedClip], Path]:
        source, items = self._items(split)
        if self.is_table:
            numbers = _table_classes(items, classes)
            return table_moments(source, items, numbers, self._videos, self._data), source
        ids = self.action_ids
        self._check_ids(source, items, ids)
        by_id = {action: number for number, action in enumerate(ids)}
        return ava_moments(source, items, by_id, self._videos, self._data), source

    def _hold_out(self, classes: Sequence[str]) -> tuple[Path, dict[str, list[AnnotatedClip]]]:
        moments, source = self._own("train", classes)
        parts = hold_out_groups(moments, lambda x: x.key[0], self._data, f"videos of {source}")
        return source, parts

    def _check_ids(self, source: Path, rows: Sequence[Row], ids: Sequence[int]) -> None:
        known = {0, *ids}
        if len(ids) == _AVA_SCORED_CLASSES and max(ids) <= _AVA_CLASSES:
            known |= set(range(_AVA_CLASSES + 1))
        for row in (row for row in rows if row.action not in known):
            raise_or_collect(
                InputError(
                    f"{source}, line {row.line}: the label map has no action id {row.action}. "
                    "Mend the row, or name another map with data.classes."
                )
            )


def _table_classes(actions: Sequence[Action], classes: Sequence[str]) -> dict[str, int]:
    first_places = {action.label: action.place for action in reversed(actions)}
    return {x: class_numbers([x], classes, Path(place))[x] for x, place in first_places.items()}
