"""A data set of actions in AVA's files."""

import functools
from collections.abc import Collection, Sequence
from pathlib import Path

from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.data.faults import raise_or_collect
from tftrain.errors import InputError
from tftrain.tasks.action import ava
from tftrain.tasks.action.annotation_files import AnnotationFiles
from tftrain.tasks.action.base_layout import ActionLayout
from tftrain.tasks.action.clips import AnnotatedClip, ava_clips
from tftrain.tasks.action.label_map import read_label_map

# AVA's published scores are over 60 of its 80 classes.
_AVA_CLASSES = 80
_AVA_SCORED_CLASSES = 60


class AvaLayout(ActionLayout):
    """AVA's files: a CSV for each split, and perhaps label maps and lists of excluded frames."""

    multi_label = True

    def __init__(self, files: AnnotationFiles, data: ConfigDict) -> None:
        super().__init__(files, data)
        for key in ("path_column", "label_column"):
            if data.get(key):
                raise InputError(
                    f"data.{key} is for a table of actions, but {files.main} is read as AVA's "
                    "rows, whose columns are fixed. Clear the key, or set data.layout=table."
                )
        self._read = functools.cache(self._read_annotations)

    @override
    def classes(self) -> list[str]:
        return list(self._label_map.values())

    @override
    def action_ids(self) -> tuple[int, ...]:
        return self._data.action_ids or tuple(self._label_map)

    @override
    def detections(
        self, path: Path, min_score: float, videos: Collection[str]
    ) -> list[AnnotatedClip]:
        rows = ava.read_rows(self._files.root / path, scored=True, labelled=False)
        rows = self._without_excluded(rows)
        rows = [row for row in rows if row.score >= min_score and row.key.video in videos]
        if not rows:
            raise InputError(
                f"{path} has no box of the evaluation's videos that scores {min_score:g}. "
                "Check eval.boxes, or lower eval.min_score."
            )
        return ava_clips(path, rows, {}, self._videos, self._data)

    @override
    def _describe(self, split: str) -> str:
        rows, description = self._read(self._source(split))
        known = {ava.NO_ACTION, *self.action_ids()}
        unmapped = sum(row.action_id not in known for row in rows)
        if unmapped:
            description += f"; {unmapped:,} labels are left out, since the label map lacks them"
        return f"layout ava: {description}"

    @override
    def _has_eval_split(self) -> bool:
        return bool(self._rows("eval"))

    @override
    def _native_clips(self, split: str, classes: Sequence[str]) -> list[AnnotatedClip]:
        source = self._source(split)
        rows = self._rows(split)
        action_ids = self.action_ids()
        _check_action_ids(source, rows, action_ids)
        class_by_id = {action_id: number for number, action_id in enumerate(action_ids)}
        return ava_clips(source, rows, class_by_id, self._videos, self._data)

    @functools.cached_property
    def _label_map(self) -> dict[int, str]:
        """The map that the config names, or one that is there, or else the ids as names."""
        if self._data.classes:
            return read_label_map(self._files.root / self._data.classes)
        label_maps = [read_label_map(path) for path in self._files.paths if path.suffix == ".pbtxt"]
        if label_maps:
            return min(label_maps, key=len)  # Of AVA's two, that of the scored classes.
        rows = self._rows("train") + self._rows("eval")
        action_ids = {row.action_id for row in rows} - {ava.NO_ACTION}
        return {action_id: str(action_id) for action_id in sorted(action_ids)}

    def _rows(self, split: str) -> list[ava.Row]:
        path = self._files.of_split(split)
        if path is None:
            return []
        rows, _ = self._read(path)
        return rows

    def _read_annotations(self, path: Path) -> tuple[list[ava.Row], str]:
        all_rows, description = ava.read_annotations(path)
        rows = self._without_excluded(all_rows)
        if len(rows) < len(all_rows):
            description += f"; {len(all_rows) - len(rows):,} rows are of excluded key frames"
        return rows, description

    def _without_excluded(self, rows: list[ava.Row]) -> list[ava.Row]:
        return [row for row in rows if row.key not in self._excluded]

    @functools.cached_property
    def _excluded(self) -> set[ava.FrameKey]:
        return {key for path in self._exclusion_lists() for key in ava.read_timestamps(path)}

    def _exclusion_lists(self) -> list[Path]:
        if self._data.excluded:
            return [self._files.root / self._data.excluded]
        return [
            path
            for path in self._files.paths
            if "excluded" in path.name.lower() and path.suffix == ".csv"
        ]


def _check_action_ids(source: Path, rows: Sequence[ava.Row], action_ids: Sequence[int]) -> None:
    """Refuses ids that the label map lacks, but for those that AVA's map of 60 leaves out."""
    known = {ava.NO_ACTION, *action_ids}
    if len(action_ids) == _AVA_SCORED_CLASSES and max(action_ids) <= _AVA_CLASSES:
        known.update(range(1, _AVA_CLASSES + 1))
    for row in rows:
        if row.action_id not in known:
            raise_or_collect(
                InputError(
                    f"{source}, line {row.line}: the label map has no action id {row.action_id}. "
                    "Fix the row, or name another map with data.classes."
                )
            )
