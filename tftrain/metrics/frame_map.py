"""Frame-mAP at an overlap of 0.5, as AVA's evaluation computes it.

For each class, the detections of all key frames are ranked by score. Each claims the true box of
that class in its frame that it overlaps most. It is a hit if the overlap is large enough, and no
detection before it has claimed that box.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from tftrain.geometry import rectangle_overlap

_MIN_OVERLAP = 0.5  # As intersection over union.
_NO_MATCH = -1


class ClassRows(NamedTuple):
    """The rows of a `Boxes` that have one class, and their scores for it."""

    rows: np.ndarray
    scores: np.ndarray


_NO_ROWS = ClassRows(np.zeros(0, int), np.zeros(0))


@dataclasses.dataclass(frozen=True)
class Boxes:
    """People in key frames. One with several actions may be one row, or a row for each."""

    frames: Sequence[Hashable]  # [n]: what names each row's key frame.
    rectangles: np.ndarray  # [n, 4], as x1, y1, x2, y2.
    by_class: dict[int, ClassRows]  # The scores of true boxes are ignored.

    @classmethod
    def from_multi_hot(
        cls, frames: Sequence[Hashable], rectangles: np.ndarray, multi_hot: np.ndarray
    ) -> Self:
        """Makes true boxes, from [n, classes] with a 1 for each class of each person."""
        by_class = {}
        for number, column in enumerate(multi_hot.T):
            rows = np.flatnonzero(column)
            by_class[number] = ClassRows(rows, column[rows])
        return cls(frames, rectangles, by_class)

    @classmethod
    def from_scores(
        cls, frames: Sequence[Hashable], rectangles: np.ndarray, scores: np.ndarray
    ) -> Self:
        """Makes detections, from [n, classes] with each person's score for every class."""
        all_rows = np.arange(len(scores))
        by_class = {number: ClassRows(all_rows, column) for number, column in enumerate(scores.T)}
        return cls(frames, rectangles, by_class)


class _Pairs(NamedTuple):
    """Detections and the true boxes that they overlap enough, from the largest overlap down."""

    detection_rows: np.ndarray
    true_rows: np.ndarray


def frame_map(truth: Boxes, detections: Boxes) -> float:
    """Returns the mean of `class_precisions`, or NaN if there is no true box."""
    precisions = class_precisions(truth, detections)
    return float(np.mean(list(precisions.values()))) if precisions else float("nan")


def class_precisions(
    truth: Boxes, detections: Boxes, classes: Iterable[int] | None = None
) -> dict[int, float]:
    """Returns the average precision of each class, or each of `classes`, that has a true box.

    Detections of equal score rank in the order of their rows. A class with a score that is not
    finite gets NaN.
    """
    pairs = _overlapping_pairs(truth, detections)
    precisions = {}
    for number in sorted(truth.by_class if classes is None else classes):
        true_rows = truth.by_class.get(number, _NO_ROWS).rows
        if not len(true_rows):
            continue
        rows, scores = detections.by_class.get(number, _NO_ROWS)
        if not np.isfinite(scores).all():
            precisions[number] = np.nan
            continue
        claims = _claims(pairs, true_rows, len(detections.frames))
        ranked_rows = rows[np.argsort(-scores, kind="stable")]
        precisions[number] = _average_precision(claims[ranked_rows], len(true_rows))
    return precisions


def _overlapping_pairs(truth: Boxes, detections: Boxes) -> _Pairs:
    """Overlaps do not depend on the class, so they are computed once for all classes."""
    true_rows_by_frame = collections.defaultdict(list)
    for true_row, frame in enumerate(truth.frames):
        true_rows_by_frame[frame].append(true_row)
    same_frame = []
    for detection_row, frame in enumerate(detections.frames):
        for true_row in true_rows_by_frame.get(frame, ()):
            same_frame.append((detection_row, true_row))
    detection_rows, true_rows = np.array(same_frame, int).reshape(-1, 2).T

    overlaps = rectangle_overlap(detections.rectangles[detection_rows], truth.rectangles[true_rows])
    order = np.argsort(-overlaps, kind="stable")
    kept = order[overlaps[order] >= _MIN_OVERLAP]
    return _Pairs(detection_rows[kept], true_rows[kept])


def _claims(pairs: _Pairs, true_rows: np.ndarray, detection_count: int) -> np.ndarray:
    """For each detection, the one of `true_rows` that it overlaps most, or `_NO_MATCH`."""
    in_class = np.isin(pairs.true_rows, true_rows)
    # A detection's first pair is its best.
    matched, first_pairs = np.unique(pairs.detection_rows[in_class], return_index=True)
    claims = np.full(detection_count, _NO_MATCH)
    claims[matched] = pairs.true_rows[in_class][first_pairs]
    return claims


def _average_precision(ranked_claims: np.ndarray, true_count: int) -> float:
    """The area under the interpolated precision-recall curve, as in PASCAL VOC from 2010 on.

    Each hit adds 1 / `true_count` of recall, at the best precision of its rank or any later one.
    """
    _, first_claims = np.unique(ranked_claims, return_index=True)
    is_hit = np.zeros(len(ranked_claims), bool)
    is_hit[first_claims] = True
    is_hit &= ranked_claims != _NO_MATCH
    precision = is_hit.cumsum() / np.arange(1, len(ranked_claims) + 1)
    interpolated = np.maximum.accumulate(precision[::-1])[::-1]
    return float(interpolated[is_hit].sum() / true_count)
