"""What the action task asks of a data set, whatever the form of its annotations."""

import abc
import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from tftrain.data.labels.hold_out import hold_out_groups
from tftrain.tasks.action.annotation_files import AnnotationFiles
from tftrain.tasks.action.clips import AnnotatedClip
from tftrain.tasks.action.videos import VideoFinder


class Annotations(NamedTuple):
    """The clips of a split, and the file that they come from."""

    source: Path
    clips: list[AnnotatedClip]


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
        if self._holds_out():
            return Annotations(self._files.main, self._held_out(tuple(classes))[split])
        return Annotations(self._source(split), self._native_clips(split, classes))

    def describe(self, split: str) -> str:
        """Says in which layout a split was read, from which columns, and what was left out."""
        return self._describe("train" if self._holds_out() else split)

    @abc.abstractmethod
    def _describe(self, split: str) -> str:
        """Describes the split as the data set has it."""

    @abc.abstractmethod
    def _has_eval_split(self) -> bool:
        """Whether any annotation is meant for evaluation."""

    @abc.abstractmethod
    def _native_clips(self, split: str, classes: Sequence[str]) -> list[AnnotatedClip]:
        """The split as the data set has it."""

    def _holds_out(self) -> bool:
        return bool(self._data.hold_out) or not self._has_eval_split()

    def _source(self, split: str) -> Path:
        return self._files.of_split(split) or self._files.main

    def _hold_out(self, classes: Sequence[str]) -> dict[str, list[AnnotatedClip]]:
        clips = self._native_clips("train", classes)
        what = f"videos of {self._files.main}"
        return hold_out_groups(clips, lambda clip: clip.key.video, self._data, what)
