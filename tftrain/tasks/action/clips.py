"""From AVA's rows or a table's actions to annotated clips, checked against their videos."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data import faults
from tftrain.data.videos.frames import count_frames, duration, read_frames
from tftrain.errors import InputError, UnreadableError, abbreviate
from tftrain.tasks.action.ava import FrameKey, Row
from tftrain.tasks.action.table import Action
from tftrain.tasks.action.videos import VideoFinder

# AVA annotates 15 minutes of each video, and many copies of its videos are cut to about those.
_AVA_START_SECOND = 900
_MAX_CUT_SECONDS = 930


@dataclasses.dataclass(frozen=True, slots=True)
class AnnotatedClip:
    """A position in a video, with the boxes and the classes of the people there."""

    key: FrameKey
    video: Path
    boxes: np.ndarray  # [people, 4], as x1, y1, x2, y2 from 0 to 1.
    labels: Sequence[Sequence[int]]  # Each person's classes.
    second: float | None = None  # The middle of the clip, from the file's start.
    first_frame: int = 0  # Where the clip starts, if there is no `second`.


class _TimeRange(NamedTuple):
    """The timestamps of a video's start and end."""

    start: float
    end: float

    def covers(self, second: float) -> bool:
        return self.start <= second <= self.end


def ava_clips(
    source: Path,
    rows: Sequence[Row],
    class_by_id: Mapping[int, int],
    videos: VideoFinder,
    data: ConfigDict,
) -> list[AnnotatedClip]:
    """Returns a clip around each key frame that has somebody in it, sorted by video and second.

    Args:
        source: The file of the rows, for messages.
        rows: Those of one key frame that have the same box are one person.
        class_by_id: The class number of each action id. Other ids give a person no class.
        videos: Finds the videos that the rows name.
        data: The config's `data` section.
    """
    rows_by_video = collections.defaultdict(list)
    for row in rows:
        rows_by_video[row.key.video].append(row)
    clips = []
    for name, video_rows in rows_by_video.items():
        with faults.skippable():
            video = videos.require(name, f"{source}, line {video_rows[0].line}")
            start = _checked_start_second(source, video_rows, video, data)
            for key, people in _people_by_key_frame(video_rows, class_by_id).items():
                boxes = np.array(list(people))
                labels = [sorted(classes) for classes in people.values()]
                clips.append(AnnotatedClip(key, video, boxes, labels, second=key.time - start))
    clips.sort(key=lambda clip: clip.key)
    return _with_boxes_in_frame(source, clips)


def _people_by_key_frame(
    rows: Sequence[Row], class_by_id: Mapping[int, int]
) -> dict[FrameKey, dict[tuple[float, ...], set[int]]]:
    """Returns, for each key frame, the classes of each distinct box."""
    people: dict[FrameKey, dict[tuple[float, ...], set[int]]] = collections.defaultdict(dict)
    for row in rows:
        if not row.box:
            continue
        classes = people[row.key].setdefault(row.box, set())
        if row.action_id in class_by_id:
            classes.add(class_by_id[row.action_id])
    return people


def _checked_start_second(
    source: Path, rows: Sequence[Row], video: Path, data: ConfigDict
) -> float:
    """Returns the timestamp of the video's first frame, and refuses rows outside the video."""
    seconds = [row.key.time for row in rows]
    try:
        # The header is quick to ask, but only the packets can say that a row is wrong.
        times = _time_range(video, seconds, data, exact=False)
        if not all(times.covers(second) for second in seconds):
            times = _time_range(video, seconds, data, exact=True)
    except UnreadableError as error:
        raise InputError(f"{source}, line {rows[0].line}: {error}. Fix the video.") from None
    for row in rows:
        if not times.covers(row.key.time):
            faults.raise_or_collect(
                InputError(
                    f"{source}, line {row.line}: second {row.key.time:g} is outside {video}, which "
                    f"runs from {times.start:g} to its end at {times.end:.1f}. Fix the row, or set "
                    "data.start_second."
                )
            )
    return times.start


def _time_range(
    video: Path, seconds: Sequence[float], data: ConfigDict, *, exact: bool
) -> _TimeRange:
    """Without `data.start_second`, the annotated `seconds` show whether the video was cut."""
    length = duration(video, data.frame_rate, exact=exact)
    start = data.start_second
    if start is None:
        could_be_cut = min(seconds) >= _AVA_START_SECOND and length <= _MAX_CUT_SECONDS
        could_be_whole = max(seconds) <= length
        start = _AVA_START_SECOND if could_be_cut and not could_be_whole else 0
    return _TimeRange(start, start + length)


def table_clips(
    source: Path,
    actions: Sequence[Action],
    class_by_label: Mapping[str, int],
    videos: VideoFinder,
    data: ConfigDict,
) -> list[AnnotatedClip]:
    """Cuts each video into overlapping clips, and returns those that an action half fills.

    A clip's span is the number of frames from its first to its last. Clips start every half span,
    so an action of half a span or more belongs to at least one.
    """
    actions_by_video = collections.defaultdict(list)
    for action in actions:
        actions_by_video[action.video].append(action)
    clips = []
    for name, video_actions in sorted(actions_by_video.items()):
        with faults.skippable():
            video = videos.require(name, video_actions[0].location)
            clips += _cut_into_clips(video, video_actions, class_by_label, data)
    return _with_boxes_in_frame(source, clips)


def _cut_into_clips(
    video: Path, actions: Sequence[Action], class_by_label: Mapping[str, int], data: ConfigDict
) -> list[AnnotatedClip]:
    try:
        frame_count = count_frames(video)
        height, width, _ = read_frames(video, [0], lambda frame: frame)[0].shape
    except UnreadableError as error:
        raise InputError(f"{actions[0].location}: {error}. Fix the video.") from None
    _check_last_frames(actions, video, frame_count, data.first_frame)

    span = min((data.frames - 1) * data.stride[0] + 1, frame_count)
    last_start = frame_count - span
    clips = []
    for start in [*range(0, last_start, max(span // 2, 1)), last_start]:
        first = start + data.first_frame  # As the table counts.
        last = first + span - 1
        members = [action for action in actions if action.frames_within(first, last) >= span / 2]
        if not members:
            continue
        if data.box == "enclosing":
            pixels = [action.enclosing_box() for action in members]
        else:
            pixels = [action.box_at(last) for action in members]
        boxes = np.array(pixels) / (width, height, width, height)
        labels = [[class_by_label[action.label]] for action in members]
        key = FrameKey(actions[0].video, first)
        clips.append(AnnotatedClip(key, video, boxes, labels, first_frame=start))

    too_short = [action.location for action in actions if action.length < span / 2]
    if too_short:
        log.warning(
            f"{abbreviate(too_short)}: shorter than half a clip of {span} frames, and so in none. "
            "Lower data.frames or data.stride to use such actions."
        )
    return clips


def _check_last_frames(
    actions: Sequence[Action], video: Path, frame_count: int, first_frame: int
) -> None:
    for action in actions:
        if action.last >= first_frame + frame_count:
            faults.raise_or_collect(
                InputError(
                    f"{action.location}: frame {action.last} is past the end of {video}, which has "
                    f"{frame_count} frames. Fix the row, or if the table counts from 1, set "
                    "data.first_frame=1."
                )
            )


def _with_boxes_in_frame(source: Path, clips: list[AnnotatedClip]) -> list[AnnotatedClip]:
    """Clips the boxes that reach outside their frame, and says how many do."""
    if not clips:
        return clips
    boxes = np.concatenate([clip.boxes for clip in clips])
    outside = np.count_nonzero(((boxes < 0) | (boxes > 1)).any(axis=1))
    if not outside:
        return clips
    log.warning(f"{source}: {outside:,} of {len(boxes):,} boxes reach outside the frame: clipped.")
    return [dataclasses.replace(clip, boxes=clip.boxes.clip(0, 1)) for clip in clips]
