"""A data set of actions in tables."""

import collections
import functools
from collections.abc import Collection, Sequence
from pathlib import Path

from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data.labels.layout import named_classes
from tftrain.data.labels.listing import class_numbers, in_order
from tftrain.data.labels.split_names import SPLIT_NAMES
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.action.annotation_files import AnnotationFiles
from tftrain.tasks.action.base_layout import ActionLayout
from tftrain.tasks.action.clips import AnnotatedClip, table_clips
from tftrain.tasks.action.table import Action, read_actions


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


def _class_by_label(actions: Sequence[Action], classes: Sequence[str]) -> dict[str, int]:
    """Looks up one label at a time, so that an unknown one is reported with its first row."""
    class_by_label: dict[str, int] = {}
    for action in actions:
        if action.label not in class_by_label:
            class_by_label |= class_numbers([action.label], classes, action.location)
    return class_by_label
