"""From annotations to moments: places in videos, each with the boxes of its people."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data import faults
from tftrain.data.labels import folders
from tftrain.data.labels.listing import normal_name
from tftrain.data.videos import frames as video_frames
from tftrain.data.videos.frames import VIDEO_SUFFIXES, clips_below
from tftrain.errors import InputError, UnreadableError, abbreviate
from tftrain.tasks.action.ava import Key, Row
from tftrain.tasks.action.table import Action

# AVA's annotations cover these seconds, and many copies of its videos are cut to them.
_AVA_START, _LONGEST_CUT = 900, 930


@dataclasses.dataclass(frozen=True, slots=True)
class AnnotatedClip:
    key: Key  # As the annotations name it. For a table, the time is the clip's first frame.
    video: Path
    boxes: np.ndarray  # [n, 4], from 0 to 1.
    labels: Sequence[Sequence[int]]  # Each person's classes.
    second: float | None = None  # The middle of the clip, from the file's start.
    first_frame: int = 0  # Where the clip starts, if there is no `second`.


class Videos:
    """Finds videos and folders of frames below a root, by their paths or by their names alone."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, name: str) -> Path | None:
        name = _loose(name.replace("\\", "/").removeprefix("./"))
        return self._paths.get(name) or self._paths.get(name.rpartition("/")[2])

    def need(self, name: str, place: str) -> Path:
        if path := self.find(name):
            return path
        raise InputError(
            f"{place}: the video {name!r} is nowhere below {self.root}. Put it there, or remove "
            "its rows."
        )

    @functools.cached_property
    def _paths(self) -> dict[str, Path]:
        if self.root.is_file():
            return {_loose(self.root.name): self.root}
        clips = clips_below(self.root, depth=1)[::-1]
        # Where both a cut and a whole copy exist, the cut one is quicker to index.
        clips.sort(key=lambda clip: "15min" in clip)
        by_name = {_loose(clip.rpartition("/")[2]): self.root / clip for clip in clips}
        return by_name | {_loose(clip): self.root / clip for clip in clips}


def _loose(name: str) -> str:
    """Letter case stays, since YouTube's ids differ by it."""
    is_file = folders.suffix_of(name) in VIDEO_SUFFIXES
    return normal_name(name.rpartition(".")[0] if is_file else name)


def ava_moments(
    source: Path, rows: Sequence[Row], classes: Mapping[int, int], videos: Videos, data: ConfigDict
) -> list[AnnotatedClip]:
    """Rows with the same box are one person. `classes` maps action ids to class numbers."""
    by_video: dict[str, list[Row]] = collections.defaultdict(list)
    for row in rows:
        by_video[row.key[0]].append(row)
    moments = []
    for name, own in by_video.items():
        with faults.skippable():
            path = videos.need(name, f"{source}, line {own[0].line}")
            start = _check_times(source, own, path, data)
            people: dict[Key, dict[tuple[float, ...], set[int]]] = collections.defaultdict(dict)
            for row in (row for row in own if row.box):
                known = [classes[row.action]] if row.action in classes else []
                people[row.key].setdefault(row.box, set()).update(known)
            for key, boxes in people.items():
                labels = [sorted(numbers) for numbers in boxes.values()]
                moments.append(
                    AnnotatedClip(key, path, np.array(list(boxes)), labels, key[1] - start)
                )
    return _clipped(source, sorted(moments, key=lambda moment: moment.key))


def _check_times(source: Path, rows: Sequence[Row], path: Path, data: ConfigDict) -> float:
    """Returns the timestamp of the video's first frame."""
    first, last = (pick(row.key[1] for row in rows) for pick in (min, max))
    # The header is quick to ask, but only the packets can say that a row is wrong.
    for exact in (False, True):
        try:
            length = video_frames.duration(path, data.frame_rate, exact)
        except UnreadableError as error:
            raise InputError(f"{source}, line {rows[0].line}: {error}. Mend the video.") from None
        is_cut = first >= _AVA_START and length <= _LONGEST_CUT and last > length
        start = _AVA_START * is_cut if data.start_second is None else data.start_second
        if start <= first and last <= start + length:
            return start
    for row in (row for row in rows if not start <= row.key[1] <= start + length):
        faults.raise_or_collect(
            InputError(
                f"{source}, line {row.line}: second {row.key[1]:g} is outside {path}, which runs "
                f"from {start:g} to its end at {start + length:.1f}. Mend the row, or set "
                "data.start_second."
            )
        )
    return start


def table_moments(
    source: Path,
    actions: Sequence[Action],
    classes: Mapping[str, int],
    videos: Videos,
    data: ConfigDict,
) -> list[AnnotatedClip]:
    """Clips start every half span, so an action of half a span or more belongs to at least one."""
    by_video: dict[str, list[Action]] = collections.defaultdict(list)
    for action in actions:
        by_video[action.video].append(action)
    moments = []
    for name, own in sorted(by_video.items()):
        with faults.skippable():
            path = videos.need(name, own[0].place)
            total, size = _measure(path, own, data.first_frame)
            span = min((data.frames - 1) * data.stride[0] + 1, total)
            for start in sorted({*range(0, total - span, max(span // 2, 1)), total - span}):
                first, last = start + data.first_frame, start + data.first_frame + span - 1
                members = [
                    x for x in own if min(x.last, last) - max(x.first, first) + 1 >= span / 2
                ]
                if members:
                    boxes = np.array([_box(action, last, data.box) for action in members]) / size
                    labels = [[classes[action.label]] for action in members]
                    moments.append(
                        AnnotatedClip((name, first), path, boxes, labels, first_frame=start)
                    )
            if short := [x.place for x in own if x.last - x.first + 1 < span / 2]:
                log.warning(
                    f"{abbreviate(short)}: shorter than half a clip of {span} frames, and so in "
                    "none. "
                    "Lower data.frames or data.stride to use such actions."
                )
    return _clipped(source, moments)


def _measure(path: Path, actions: Sequence[Action], base: int) -> tuple[int, tuple[int, ...]]:
    """Returns the number of frames, and what divides a box in pixels into fractions."""
    try:
        total = video_frames.count_frames(path)
        height, width = video_frames.read_frames(path, [0], lambda frame: frame)[0].shape[:2]
    except UnreadableError as error:
        raise InputError(f"{actions[0].place}: {error}. Mend the video.") from None
    for action in (action for action in actions if action.last >= total + base):
        faults.raise_or_collect(
            InputError(
                f"{action.place}: frame {action.last} is past the end of {path}, which has {total} "
                "frames. Mend the row, or if the table counts from 1, set data.first_frame=1."
            )
        )
    return total, (width, height) * 2


def _box(action: Action, last_frame: int, kind: str) -> np.ndarray:
    if kind == "enclosing":
        return np.append(action.boxes[:, :2].min(0), action.boxes[:, 2:].max(0))
    return action.boxes[max(int(np.searchsorted(action.frames, last_frame, "right")) - 1, 0)]


def _clipped(source: Path, moments: list[AnnotatedClip]) -> list[AnnotatedClip]:
    boxes = np.concatenate([np.zeros((0, 4)), *(moment.boxes for moment in moments)])
    if not (count := int(((boxes < 0) | (boxes > 1)).any(1).sum())):
        return moments
    log.warning(f"{source}: {count:,} of {len(boxes):,} boxes reach outside the frame: clipped.")
    return [dataclasses.replace(moment, boxes=moment.boxes.clip(0, 1)) for moment in moments]
