"""KITTI's average precision, by the rules of the official devkit.

The devkit (cpp/evaluate_object.cpp) loops over frames and score thresholds. Here the objects of all
frames are in one array, and the thresholds are an axis. Otherwise the functions correspond:

    cleanData           _clean_data
    computeStatistics   _assign, and the counts in _eval_class
    getThresholds       _get_thresholds
    eval_class          _eval_class

In shapes, T counts the truths of all frames, D their detections, P the pairs of a truth and a
detection of the same frame, and K the score thresholds.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tftrain.geometry import area_of, box_overlaps, rectangle_overlap, shared_area


class Difficulty(NamedTuple):
    """The limits within which a true object must be found."""

    min_height: int  # Of its rectangle, in pixels.
    max_occlusion: int
    max_truncation: float


DIFFICULTIES = {
    "easy": Difficulty(min_height=40, max_occlusion=0, max_truncation=0.15),
    "moderate": Difficulty(min_height=25, max_occlusion=1, max_truncation=0.3),
    "hard": Difficulty(min_height=25, max_occlusion=2, max_truncation=0.5),
}
MIN_OVERLAP = {"car": 0.7, "pedestrian": 0.5, "cyclist": 0.5}
DONT_CARE = "dontcare"  # The type of an image region whose objects were not labelled.

_NEIGHBOURING_CLASS = {"car": "van", "pedestrian": "person_sitting"}
# Precision in the image, orientation similarity, and precision in bird's-eye view and in 3D.
_KINDS = ("2d", "aos", "bev", "3d")
# A curve is sampled at the recalls 0, 1/40, ..., 1. Each form of AP averages some of the samples.
_RECALL_STEPS = 40
_AVERAGED_SAMPLES = {"r11": slice(0, None, 4), "r40": slice(1, None)}


@dataclasses.dataclass(frozen=True)
class Objects:
    """The n lines of a label or result file, as one array per column."""

    types: np.ndarray  # [n], in lower case.
    truncation: np.ndarray  # [n], the share of the object that is outside the image.
    occlusion: np.ndarray  # [n], from 0 for fully visible to 3 for unknown.
    alpha: np.ndarray  # [n], the yaw relative to the camera's line of sight.
    rectangles: np.ndarray  # [n, 4], in pixels.
    boxes: np.ndarray  # [n, 7], as `tftrain.geometry` defines them, and not as the file has them.
    scores: np.ndarray  # [n]

    def __len__(self) -> int:
        return len(self.types)

    @property
    def pixel_heights(self) -> np.ndarray:
        """The heights [n] of the rectangles."""
        _, top, _, bottom = self.rectangles.T
        return np.abs(bottom - top)


def kitti_metrics(
    truths: Sequence[Objects], results: Sequence[Objects], names: Sequence[str] = tuple(MIN_OVERLAP)
) -> dict[str, float]:
    """Returns average precisions in percent, under names such as car_3d_moderate_r40.

    Args:
        truths: The labels of each frame.
        results: The detections of the same frames.
        names: The classes to score, in lower case.
    """
    frames = _pair_up(truths, results)
    curves = {}
    for name, level in itertools.product(names, DIFFICULTIES):
        for kind in ("2d", "bev", "3d"):
            evaluated = _eval_class(frames, name, DIFFICULTIES[level], kind)
            curves[name, kind, level] = evaluated.precision
            if kind == "2d":
                curves[name, "aos", level] = evaluated.orientation_similarity

    metrics = {}
    for name, kind, level in itertools.product(names, _KINDS, DIFFICULTIES):
        curve = curves[name, kind, level]
        for form, samples in _AVERAGED_SAMPLES.items():
            metrics[f"{name}_{kind}_{level}_{form}"] = 100 * float(curve[samples].mean())
    return metrics


def too_few_truths(truths: Sequence[Objects], names: Sequence[str]) -> str:
    """Returns a remark on where even perfect results would score under 100, or else ""."""
    all_truths = concatenate(truths)
    shortages = []
    for name, level in itertools.product(names, DIFFICULTIES):
        count = _must_be_found(all_truths, name, DIFFICULTIES[level]).sum()
        # Each true positive gives at most one of the 41 samples.
        if count <= _RECALL_STEPS:
            shortages.append(f"{name} {level} has {count}")
    if not shortages:
        return ""
    remark = f"With {_RECALL_STEPS} or fewer true boxes, even perfect results score under 100"
    return f"{remark}: {', '.join(shortages)}."


def kitti_table(metrics: Mapping[str, Any]) -> str:
    """Formats the result of `kitti_metrics`, with a block for each class that it has."""
    columns = list(itertools.product(_AVERAGED_SAMPLES, DIFFICULTIES))
    headings = "".join(f"{form.upper()} {level}".rjust(13) for form, level in columns)
    lines = []
    for name, min_overlap in MIN_OVERLAP.items():
        if f"{name}_3d_easy_r40" not in metrics:
            continue
        title = f"{name.capitalize()} AP at {min_overlap}"
        lines.append(f"{title:<20}{headings}")
        for kind in _KINDS:
            values = [metrics[f"{name}_{kind}_{level}_{form}"] for form, level in columns]
            lines.append(f"  {kind:<18}" + "".join(f"{value:13.2f}" for value in values))
    return "\n".join(lines)


@dataclasses.dataclass(frozen=True)
class _Pairs:
    """Pairs of a truth and a detection of the same frame, in file order of both."""

    truth: np.ndarray  # [P], indices below T.
    detection: np.ndarray  # [P], indices below D.
    truth_line: np.ndarray  # [P], the truth's position in its own file, from 0.

    def select(self, mask: np.ndarray) -> "_Pairs":
        return _Pairs(self.truth[mask], self.detection[mask], self.truth_line[mask])


@dataclasses.dataclass(frozen=True)
class _Frames:
    """The objects of all frames, with what does not depend on the class or the difficulty."""

    truths: Objects  # [T]
    detections: Objects  # [D]
    pairs: _Pairs  # [P], every truth with every detection of its frame.
    overlaps: dict[str, np.ndarray]  # [P] for each of "2d", "bev" and "3d".
    dont_care_cover: np.ndarray  # [D], the largest share of a rectangle that one DontCare covers.


@dataclasses.dataclass(frozen=True)
class _Roles:
    """The devkit's ignored_gt and ignored_det, in which valid is 0, ignored is 1 and neither is -1.

    An ignored object can be assigned, which uses up its partner, but the pair counts neither for
    nor against the detector. An object that is neither takes no part.
    """

    valid_truth: np.ndarray  # bool [T]
    ignored_truth: np.ndarray  # bool [T]
    valid_detection: np.ndarray  # bool [D]
    ignored_detection: np.ndarray  # bool [D]


class _Assignment(NamedTuple):
    is_match: np.ndarray  # bool [K, P]
    is_left_over: np.ndarray  # bool [K, D], above the threshold but assigned to no truth.


class _Curves(NamedTuple):
    precision: np.ndarray  # [41]
    orientation_similarity: np.ndarray  # [41]


def _pair_up(truths: Sequence[Objects], results: Sequence[Objects]) -> _Frames:
    """Joins the frames, and computes the overlap of every truth and detection that share one."""
    all_truths = concatenate(truths)
    detections = concatenate(results)
    truth_counts = [len(frame) for frame in truths]  # [frames]
    detection_counts = np.array([len(frame) for frame in results])  # [frames]
    first_detection = detection_counts.cumsum() - detection_counts  # [frames]

    frame_of_truth = np.repeat(np.arange(len(truths)), truth_counts)  # [T]
    truth = np.repeat(np.arange(len(all_truths)), detection_counts[frame_of_truth])  # [P]
    detection = first_detection[frame_of_truth[truth]] + _index_in_group(truth)  # [P]
    pairs = _Pairs(truth, detection, truth_line=_index_in_group(frame_of_truth)[truth])

    true_rectangles = all_truths.rectangles[truth]  # [P, 4]
    detected_rectangles = detections.rectangles[detection]  # [P, 4]
    in_image = rectangle_overlap(true_rectangles, detected_rectangles)
    birds_eye, in_3d = box_overlaps(all_truths.boxes[truth], detections.boxes[detection])
    overlaps = {"2d": in_image, "bev": birds_eye, "3d": in_3d}

    detected_areas = np.maximum(area_of(detected_rectangles), 1e-12)
    cover = shared_area(true_rectangles, detected_rectangles) / detected_areas  # [P]
    is_dont_care = (all_truths.types == DONT_CARE)[truth]  # [P]
    dont_care_cover = np.zeros(len(detections))
    np.maximum.at(dont_care_cover, detection[is_dont_care], cover[is_dont_care])
    return _Frames(all_truths, detections, pairs, overlaps, dont_care_cover)


def _eval_class(frames: _Frames, name: str, difficulty: Difficulty, kind: str) -> _Curves:
    """Returns the curves of one class at one difficulty, for one kind of overlap."""
    roles = _clean_data(frames, name, difficulty)
    scores = frames.detections.scores  # [D]

    # From here on, P counts only the pairs that can be assigned.
    is_candidate = frames.overlaps[kind] > MIN_OVERLAP[name]
    is_candidate &= (roles.valid_truth | roles.ignored_truth)[frames.pairs.truth]
    is_candidate &= (roles.valid_detection | roles.ignored_detection)[frames.pairs.detection]
    pairs = frames.pairs.select(is_candidate)
    overlaps = frames.overlaps[kind][is_candidate]  # [P]
    has_valid_detection = roles.valid_detection[pairs.detection]  # [P]
    is_valid_pair = roles.valid_truth[pairs.truth] & has_valid_detection  # [P]

    # The first pass (compute_fp = false) has no threshold, and a truth takes the highest score.
    pair_scores = scores[pairs.detection]  # [P]
    by_score = _assign(pairs, priority=pair_scores, is_active=np.ones((1, len(scores)), bool))
    true_positive_scores = pair_scores[by_score.is_match[0] & is_valid_pair]
    thresholds = _get_thresholds(true_positive_scores, int(roles.valid_truth.sum()))  # [K]

    # In the second pass (compute_fp = true), a truth takes the valid detection that overlaps it
    # most, or failing that the first ignored one.
    priority = np.where(has_valid_detection, overlaps, 0)
    by_overlap = _assign(pairs, priority, is_active=scores >= thresholds[:, None])
    is_true_positive = by_overlap.is_match & is_valid_pair  # [K, P]
    is_false_positive = by_overlap.is_left_over & roles.valid_detection  # [K, D]
    if kind == "2d":  # A DontCare region has a rectangle, but no box.
        is_false_positive &= ~(frames.dont_care_cover > MIN_OVERLAP[name])

    true_positives = is_true_positive.sum(1)  # [K]
    positives = np.maximum(true_positives + is_false_positive.sum(1), 1)  # [K]
    delta = frames.truths.alpha[pairs.truth] - frames.detections.alpha[pairs.detection]  # [P]
    pair_similarity = (1 + np.cos(delta)) / 2  # [P]
    similarity = (is_true_positive * pair_similarity).sum(1)  # [K]
    return _Curves(
        precision=_interpolate(true_positives / positives),
        orientation_similarity=_interpolate(similarity / positives),
    )


def _clean_data(frames: _Frames, name: str, difficulty: Difficulty) -> _Roles:
    """Decides which truths and detections count for a class at a difficulty."""
    valid_truth = _must_be_found(frames.truths, name, difficulty)
    is_related = np.isin(frames.truths.types, [name, _NEIGHBOURING_CLASS.get(name, name)])
    # As in the devkit, a detection that is too small is ignored whatever its class.
    is_too_small = frames.detections.pixel_heights < difficulty.min_height
    return _Roles(
        valid_truth=valid_truth,
        ignored_truth=is_related & ~valid_truth,
        valid_detection=(frames.detections.types == name) & ~is_too_small,
        ignored_detection=is_too_small,
    )


def _must_be_found(truths: Objects, name: str, difficulty: Difficulty) -> np.ndarray:
    """Returns which truths, as bool [T], are of the class and within the difficulty's limits."""
    return (
        (truths.types == name)
        & (truths.occlusion <= difficulty.max_occlusion)
        & (truths.truncation <= difficulty.max_truncation)
        & (truths.pixel_heights > difficulty.min_height)
    )


def _assign(pairs: _Pairs, priority: np.ndarray, is_active: np.ndarray) -> _Assignment:
    """Gives each truth, in file order, the unassigned detection of highest priority.

    Args:
        pairs: The candidates, [P].
        priority: [P]. Of equal ones, the detection that is first in its file wins.
        is_active: bool [K, D], the detections that reach each threshold.
    """
    # Each pair's rank among the candidates of its truth, from 0 for the best. The sort is stable.
    order = np.lexsort((-priority, pairs.truth))
    ranks = np.empty_like(order)  # [P]
    ranks[order] = _index_in_group(pairs.truth[order])

    threshold_count = len(is_active)
    is_match = np.zeros((threshold_count, len(order)), bool)  # [K, P]
    is_left_over = is_active.copy()  # [K, D]
    is_unassigned = np.ones((threshold_count, pairs.truth.max(initial=0) + 1), bool)  # [K, T]
    # These are the devkit's loops over a frame's truths and their candidates. One iteration has at
    # most one pair of each frame, so no two of its pairs can want the same detection.
    for line in np.unique(pairs.truth_line):
        on_line = np.flatnonzero(pairs.truth_line == line)
        for rank in np.unique(ranks[on_line]):
            current = on_line[ranks[on_line] == rank]
            truth = pairs.truth[current]
            detection = pairs.detection[current]
            matches = is_unassigned[:, truth] & is_left_over[:, detection]  # [K, len(current)]
            is_match[:, current] = matches
            is_unassigned[:, truth] &= ~matches
            is_left_over[:, detection] &= ~matches
    return _Assignment(is_match, is_left_over)


def _get_thresholds(scores: np.ndarray, truth_count: int) -> np.ndarray:
    """Returns the true positives' scores [K] whose recalls are nearest to 0, 1/40, 2/40, ..."""
    thresholds = []
    current_recall = 0.0
    for count, score in enumerate(np.sort(scores)[::-1].tolist(), 1):
        left_recall = count / truth_count
        right_recall = (count + 1) / truth_count
        next_is_nearer = right_recall - current_recall < current_recall - left_recall
        if next_is_nearer and count < len(scores):
            continue
        thresholds.append(score)
        current_recall += 1 / _RECALL_STEPS
    return np.array(thresholds)


def _interpolate(values: np.ndarray) -> np.ndarray:
    """Pads [K] with zeros to [41], and raises each value to the highest at any greater recall."""
    sample_count = _RECALL_STEPS + 1
    padded = np.pad(values, (0, sample_count))[:sample_count]
    return np.maximum.accumulate(padded[::-1])[::-1]


def concatenate(frames: Sequence[Objects]) -> Objects:
    """Joins the objects of one or more frames."""
    columns = {}
    for field in dataclasses.fields(Objects):
        columns[field.name] = np.concatenate([getattr(frame, field.name) for frame in frames])
    return Objects(**columns)


def _index_in_group(groups: np.ndarray) -> np.ndarray:
    """Numbers the items of each sorted group from 0: [3, 3, 5, 8, 8] gives [0, 1, 0, 0, 1]."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
