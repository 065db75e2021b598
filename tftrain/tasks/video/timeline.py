"""Turns the scores of a recording's sliding clips into events, and draws them over time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain import canvas
from tftrain.inquiry import Inquiry, Row
from tftrain.task import Arrays
from tftrain.tasks.video.sliding import SlidingClips

_USUAL_THRESHOLD = 0.5
_DRAWN_RECORDINGS = 20
_DRAWN_CLASSES = 12
_BLUE = (40, 90, 220)
_PALE_BLUE = (205, 222, 250)
_GREY = (200, 200, 200)
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_MAX_TICKS = 12

# In pixels.
_WIDTH = 1200
_LANE_HEIGHT = 48
_NAME_WIDTH = 150
_TIME_WIDTH = 60


class Event(NamedTuple):
    """A stretch of time in which a class goes on."""

    start: float
    end: float
    label: int
    score: float


class Scores(NamedTuple):
    """The smoothed scores of one recording."""

    name: str
    bounds: np.ndarray  # [clips + 1]: clip i stands for the seconds from bound i to bound i + 1.
    scores: np.ndarray  # [clips, classes]


def smoothed(scores: np.ndarray, middles: np.ndarray, seconds: float) -> np.ndarray:
    """Averages each clip's scores over the clips whose middles are within half of `seconds`."""
    reach = seconds / 2 + 1e-6  # Clips that lie just that far apart count, however times round.
    firsts = np.searchsorted(middles, middles - reach, "left")
    stops = np.searchsorted(middles, middles + reach, "right")
    sums = np.vstack([np.zeros(scores.shape[1]), scores.cumsum(0, dtype=float)])
    return (sums[stops] - sums[firsts]) / (stops - firsts)[:, None]


def events_in(recording: Scores, threshold: float, *, multi_label: bool) -> list[Event]:
    """Returns each run of clips in which a class reaches the threshold, in the order of time.

    With one label, the class must also be the likeliest. An event has its clips' mean score.
    """
    _, bounds, scores = recording
    is_on = scores >= threshold
    if not multi_label:
        is_on &= scores.argmax(1)[:, None] == np.arange(scores.shape[1])
    events = []
    for label in np.flatnonzero(is_on.any(0)).tolist():
        changes = np.flatnonzero(np.diff(is_on[:, label], prepend=False, append=False))
        for first, stop in changes.reshape(-1, 2):
            score = scores[first:stop, label].mean()
            events.append(Event(float(bounds[first]), float(bounds[stop]), label, float(score)))
    return sorted(events)


class Timeline(Inquiry):
    """What goes on when, in some recordings.

    Args:
        split: Their clips.
        probabilities: From predictions to [clips, classes].
        classes: Their names.
        settings: The config's section `timeline`.
        multi_label: Whether several classes may go on at once.
    """

    columns = ("file", "start", "end", "class", "score")
    unit = "events"
    is_sequential = True
    split: SlidingClips

    def __init__(
        self,
        split: SlidingClips,
        probabilities: Callable[[Arrays], np.ndarray],
        classes: Sequence[str],
        settings: ConfigDict,
        *,
        multi_label: bool,
    ) -> None:
        self.split = split
        self._probabilities = probabilities
        self._classes = classes
        self._smoothing = settings.smoothing
        self._multi_label = multi_label
        usual_threshold = _USUAL_THRESHOLD if multi_label else 0.0
        self._threshold = usual_threshold if settings.threshold is None else settings.threshold

    @override
    def rows(self, predictions: Arrays) -> Iterator[Row]:
        for recording in self._scores(predictions):
            for start, end, label, score in self._events(recording):
                name = self._classes[label]
                yield recording.name, round(start, 3), round(end, 3), name, round(score, 6)

    @override
    def draw(self, predictions: Arrays) -> np.ndarray:
        recordings = itertools.islice(self._scores(predictions), _DRAWN_RECORDINGS)
        return np.vstack([self._draw_recording(recording) for recording in recordings])

    def _events(self, recording: Scores) -> list[Event]:
        return events_in(recording, self._threshold, multi_label=self._multi_label)

    def _scores(self, predictions: Arrays) -> Iterator[Scores]:
        """Each clip stands for the time that is nearer to its middle than to any other's."""
        probabilities = self._probabilities(predictions)
        row_bounds = np.searchsorted(predictions["index"], self.split.firsts)
        for recording, rows in zip(
            self.split.recordings, itertools.pairwise(row_bounds), strict=True
        ):
            scores = probabilities[slice(*rows)]  # A damaged recording lacks its last clips.
            if len(scores):
                between = (recording.middles[1:] + recording.middles[:-1]) / 2
                bounds = np.concatenate([[0], between, [recording.duration]])[: len(scores) + 1]
                middles = recording.middles[: len(scores)]
                yield Scores(recording.name, bounds, smoothed(scores, middles, self._smoothing))

    def _draw_recording(self, recording: Scores) -> np.ndarray:
        """Gives a lane to each of the classes that score highest, with its events shaded."""
        events = self._events(recording)
        labels = np.sort(np.argsort(-recording.scores.max(0), kind="stable")[:_DRAWN_CLASSES])
        title = f"{recording.name}: smoothed scores from 0 to 1, with the events shaded"
        parts = [_text_line([(0, title)], _NAME_WIDTH + _WIDTH)]
        for label in labels:
            name = _text_line([(0, self._classes[label])], _NAME_WIDTH, _LANE_HEIGHT)
            own_events = [event for event in events if event.label == label]
            parts.append(np.hstack([name, _draw_lane(recording, label, own_events)]))
        return np.vstack([*parts, _draw_axis(recording.bounds[-1])])


def _draw_lane(recording: Scores, label: int, events: Sequence[Event]) -> np.ndarray:
    pixels_per_second = (_WIDTH - 1) / recording.bounds[-1]
    lane = canvas.blank(_LANE_HEIGHT, _WIDTH)
    for start, end, *_ in events:
        lane[2:, int(start * pixels_per_second) : int(end * pixels_per_second) + 1] = _PALE_BLUE
    lane[-1] = _GREY
    x = np.repeat(recording.bounds, 2)[1:-1] * pixels_per_second
    y = np.interp(np.repeat(recording.scores[:, label], 2), (0, 1), (_LANE_HEIGHT - 2, 3))
    curve = np.column_stack([x, y]).round().astype(np.int32)
    cv2.polylines(lane, [curve], isClosed=False, color=_BLUE)
    return lane


def _draw_axis(duration: float) -> np.ndarray:
    whole_hours = _TICK_SECONDS[-1] * int(np.ceil(duration / _MAX_TICKS / _TICK_SECONDS[-1]))
    step = next((each for each in _TICK_SECONDS if duration / each <= _MAX_TICKS), whole_hours)
    ticks = []
    for second in range(0, int(duration) + 1, step):
        minutes, seconds = divmod(second, 60)
        left = _NAME_WIDTH + round(second / duration * (_WIDTH - 1))
        if left < _NAME_WIDTH + _WIDTH - _TIME_WIDTH:
            ticks.append((left, f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"))
    axis = _text_line(ticks, _NAME_WIDTH + _WIDTH, 2 * canvas.LINE_HEIGHT)
    axis[: canvas.LINE_HEIGHT // 2, [left for left, _ in ticks]] = canvas.BLACK
    return axis


def _text_line(
    texts: Sequence[tuple[int, str]], width: int, height: int = canvas.LINE_HEIGHT
) -> np.ndarray:
    """Returns a strip with each (left, text) at half of its height."""
    top = (height - canvas.LINE_HEIGHT) // 2
    placed = [(left + 2, top, text, canvas.BLACK) for left, text in texts]
    return canvas.with_text(canvas.blank(height, width), placed)
