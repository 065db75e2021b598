"""Finds the annotations of people's actions, which are AVA's files or a table, and their splits."""

import abc
import collections
import functools
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.hold_out import hold_out_groups
from tftrain.data.labels.layout import named_classes
from tftrain.data.labels.listing import class_numbers, in_order
from tftrain.data.labels.split_names import SPLIT_NAMES
from tftrain.errors import InputError, abbreviate, suggestion
from tftrain.tasks.action import ava
from tftrain.tasks.action.clips import AnnotatedClip, ava_clips, table_clips
from tftrain.tasks.action.label_map import read_label_map
from tftrain.tasks.action.table import TABLE_SUFFIXES, Action, is_action_table, read_actions
from tftrain.tasks.action.videos import VideoFinder

# AVA comes with other CSV files that also have "train" or "val" in their names.
_NOT_ANNOTATIONS = re.compile("exclud|includ|timestamps|predict|detect|propos|result|file_names")
_WHOLE_SET_NAMES = ("actions", "annotations", "labels")
_VERSION = re.compile(r"[\W_]v\d+(\.\d+)*")
_LAYOUTS = ("auto", "ava", "table")
# AVA's published scores are over 60 of its 80 classes.
_AVA_CLASSES = 80
_AVA_SCORED_CLASSES = 60


class Annotations(NamedTuple):
    """The clips of a split, and the file that they come from."""

    source: Path
    clips: list[AnnotatedClip]


class AnnotationFiles:
    """The files in a data set's root and in its folders of annotations.

    Attributes:
        root: The data set's folder.
        paths: All the files, label maps and lists of timestamps among them.
        main: The training split's annotations, or if there are none the evaluation split's.
    """

    def __init__(self, root: Path, data: ConfigDict) -> None:
        self.root = root
        self._data = data
        self.paths = folders.entries(root)
        for folder in folders.subfolders(root):
            if is_annotation_folder(folder):
                self.paths += folders.entries(folder)
        main = self.of_split("train") or self.of_split("eval")
        if main is None:
            raise InputError(
                f"{root} has no annotations, nor has its annotations/. Add AVA's ava_train*.csv, "
                "or a table named train.csv or actions.csv, or set data.train."
            )
        self.main = main

    def of_split(self, split: str) -> Path | None:
        """Returns the file that the config names for "train" or "eval", or else the usual one."""
        named = self._data[split]
        if not named:
            usual = self._usual_file(split)
            # A name such as train_val.csv fits both, and the file is then the training split's.
            return None if split == "eval" and usual == self.of_split("train") else usual
        if not (self.root / named).is_file():
            raise InputError(f"data.{split} is {named}, which {self.root} does not hold.")
        return self.root / named

    def _usual_file(self, split: str) -> Path | None:
        """The best table that has one of the split's names as a word in its own."""
        tables = [
            path
            for path in reversed(self.paths)  # So that v2.2 comes before v2.1.
            if folders.suffix_of(path.name) in TABLE_SUFFIXES
            and not _NOT_ANNOTATIONS.search(path.name.lower())
        ]
        tables.sort(key=lambda path: TABLE_SUFFIXES.index(folders.suffix_of(path.name)))
        names = list(SPLIT_NAMES[split])
        if split == "train":
            names += _WHOLE_SET_NAMES
        for name in names:
            fitting = [path for path in tables if name in re.split(r"[\W_]", path.stem.lower())]
            if fitting:
                return _only_table(fitting, name, split)
        return None


class ActionLayout(abc.ABC):
    """A data set of people's actions. A subclass reads one form of annotations."""

    multi_label: bool  # Whether that form usually gives a person several labels.

    def __init__(self, files: AnnotationFiles, data: ConfigDict) -> None:
        self._files = files
        self._data = data
        self._videos = VideoFinder(files.root)
        self._held_out = functools.cache(self._hold_out)

    @abc.abstractmethod
    def classes(self) -> list[str]:
        """Returns the class names, in order."""

    @abc.abstractmethod
    def action_ids(self) -> tuple[int, ...]:
        """Returns AVA's id of each class, or nothing if the classes have only names."""

    @abc.abstractmethod
    def detections(
        self, path: Path, min_score: float, videos: Collection[str]
    ) -> list[AnnotatedClip]:
        """Returns clips with a detector's boxes, of those in `videos` that score well enough."""

    def annotations(self, split: str, classes: Sequence[str]) -> Annotations:
        """Returns "train" or "eval". Without an evaluation split, some videos are held out."""
        if self._data.hold_out or not self._has_eval_split():
            return Annotations(self._files.main, self._held_out(tuple(classes))[split])
        return Annotations(self._source(split), self._native_clips(split, classes))

    def describe(self, split: str) -> str:
        """Says in which layout a split was read, from which columns, and what was left out."""
        is_held_out = self._data.hold_out or not self._has_eval_split()
        return self._describe("train" if is_held_out else split)

    @abc.abstractmethod
    def _describe(self, split: str) -> str:
        """Describes the split as the data set has it."""

    @abc.abstractmethod
    def _has_eval_split(self) -> bool:
        """Whether any annotation is meant for evaluation."""

    @abc.abstractmethod
    def _native_clips(self, split: str, classes: Sequence[str]) -> list[AnnotatedClip]:
        """The split as the data set has it."""

    def _source(self, split: str) -> Path:
        return self._files.of_split(split) or self._files.main

    def _hold_out(self, classes: Sequence[str]) -> dict[str, list[AnnotatedClip]]:
        clips = self._native_clips("train", classes)
        what = f"videos of {self._files.main}"
        return hold_out_groups(clips, lambda clip: clip.key.video, self._data, what)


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
        excluded = set()
        for path in self._exclusion_lists():
            excluded |= ava.read_timestamps(path)
        return [row for row in rows if row.key not in excluded]

    def _exclusion_lists(self) -> list[Path]:
        if self._data.excluded:
            return [self._files.root / self._data.excluded]
        return [
            path
            for path in self._files.paths
            if "excluded" in path.name.lower() and path.suffix == ".csv"
        ]


class TableLayout(ActionLayout):
    """A table of actions for each split, or one table that may have a split column."""

    multi_label = False

    def __init__(self, files: AnnotationFiles, data: ConfigDict) -> None:
        super().__init__(files, data)
        read = functools.partial(
            read_actions,
            trust_pickle=data.trust_pickle,
            path_column=data.get("path_column", ""),
            label_column=data.get("label_column", ""),
        )
        self._read = functools.cache(read)
        self._actions = functools.cache(self._select_actions)

    @override
    def classes(self) -> list[str]:
        labels = [action.label for action in self._read(self._files.main).actions]
        return named_classes(self._files.root, self._data) or in_order(labels)

    @override
    def action_ids(self) -> tuple[int, ...]:
        return self._data.action_ids

    @override
    def detections(
        self, path: Path, min_score: float, videos: Collection[str]
    ) -> list[AnnotatedClip]:
        raise InputError("eval.boxes needs key frames, which only AVA's files have. Clear it.")

    @override
    def _describe(self, split: str) -> str:
        actions, description = self._read(self._source(split))
        taken = self._actions(split)
        if len(taken) < len(actions):
            values = {action.split for action in taken}
            others = _count_splits([action for action in actions if action.split not in values])
            description += f"; actions of other splits: {others}"
        return f"layout table: {description}"

    @override
    def _has_eval_split(self) -> bool:
        return bool(self._actions("eval"))

    @override
    def _native_clips(self, split: str, classes: Sequence[str]) -> list[AnnotatedClip]:
        actions = self._actions(split)
        class_by_label = _class_by_label(actions, classes)
        return table_clips(self._source(split), actions, class_by_label, self._videos, self._data)

    def _select_actions(self, split: str) -> list[Action]:
        """A split's actions. A split column counts unless it has one value, in a split's file."""
        path = self._files.of_split(split)
        if split == "train" and path is None:
            return []
        actions = self._read(path or self._files.main).actions
        values = {action.split for action in actions}
        is_own_file = path is not None and self._files.of_split("eval") is not None
        is_shared = self._files.of_split("train") == self._files.of_split("eval")
        names_no_split = values.isdisjoint((*SPLIT_NAMES["train"], *SPLIT_NAMES["eval"]))
        if names_no_split or (len(values) == 1 and is_own_file and not is_shared):
            return actions if path else []
        for name in SPLIT_NAMES[split]:
            if name in values:
                if split == "train":
                    _report_unknown_splits(self._files.main, actions, name)
                return [action for action in actions if action.split == name]
        if path is None:
            return []
        # Many tables mark only the rows that are held out.
        if split == "train" and values - set(SPLIT_NAMES["eval"]) == {""}:
            return [action for action in actions if not action.split]
        raise InputError(
            f"{path} has no action whose split is {SPLIT_NAMES[split][0]}, only "
            f"{_count_splits(actions)}. Correct its split column, or remove it."
        )


def find_layout(root: Path, data: ConfigDict) -> ActionLayout:
    """Returns the layout that `data.layout` names, or else the one that suits the annotations."""
    name = data.get("layout", "auto")
    if name not in _LAYOUTS:
        raise InputError(
            f"data.layout is {name}, which the action task does not know."
            f"{suggestion(name, _LAYOUTS)} Choose one of: {', '.join(_LAYOUTS)}."
        )
    files = AnnotationFiles(root, data)
    if name == "auto":
        name = "table" if is_action_table(files.main, data.get("path_column", "")) else "ava"
    return TableLayout(files, data) if name == "table" else AvaLayout(files, data)


def is_annotation_folder(folder: Path) -> bool:
    """Whether a folder is named as one that keeps the annotations apart from the videos."""
    return "annotation" in folder.name.lower()


def _only_table(fitting: Sequence[Path], name: str, split: str) -> Path:
    """Returns the first of the tables, if the others are its older versions or other formats."""
    rivals = [path for path in fitting if path.suffix.lower() == fitting[0].suffix.lower()]
    exact = [path for path in rivals if _VERSION.sub("", path.stem.lower()) == name]
    rivals = exact or rivals
    if len({_VERSION.sub("", path.stem.lower()) for path in rivals}) > 1:
        raise InputError(
            f"Several files could be the {split} split: {abbreviate(sorted(rivals))}. "
            f"Name one with data.{split}."
        )
    return rivals[0]


def _count_splits(actions: Sequence[Action]) -> str:
    counts = collections.Counter(action.split for action in actions)
    return abbreviate(f"{count:,} {name or 'with none'}" for name, count in counts.most_common())


def _report_unknown_splits(source: Path, actions: Sequence[Action], training_name: str) -> None:
    known = (training_name, *SPLIT_NAMES["eval"])
    unknown = [action for action in actions if action.split not in known]
    if unknown:
        log.warning(
            f"{source}: actions whose split is neither {training_name} nor val or test are left "
            f"out: {_count_splits(unknown)}."
        )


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


def _class_by_label(actions: Sequence[Action], classes: Sequence[str]) -> dict[str, int]:
    """Looks up one label at a time, so that an unknown one is reported with its first row."""
    class_by_label: dict[str, int] = {}
    for action in actions:
        if action.label not in class_by_label:
            class_by_label |= class_numbers([action.label], classes, action.location)
    return class_by_label
