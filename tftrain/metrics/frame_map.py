"""Frame-mAP, as AVA's evaluation computes it."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from tftrain.geometry import rectangle_overlap
from tftrain.metrics.classification import cross_entropy, top_k

_MIN_OVERLAP = 0.5


@dataclasses.dataclass(frozen=True)
class Boxes:
    """People in key frames. One with several actions may be one row, or a row for each."""

    frames: Sequence[Hashable]
    rectangles: np.ndarray  # [n, 4].
    scores: dict[int, tuple[np.ndarray, np.ndarray]]  # Per class, its rows and their scores.


def class_precisions(
    truth: Boxes, found: Boxes, classes: Iterable[int] | None = None
) -> dict[int, float]:
    """The average precision of each class that has a true box."""
    people, wanted = _by_frame(truth.frames), set(truth.scores if classes is None else classes)
    pairs = [(row, own) for row, frame in enumerate(found.frames) for own in people.get(frame, ())]
    rows, owns = np.array(pairs, int).reshape(-1, 2).T
    overlaps = rectangle_overlap(found.rectangles[rows], truth.rectangles[owns])
    order = np.argsort(-overlaps, kind="stable")[: np.sum(overlaps >= _MIN_OVERLAP)]
    rows, owns = rows[order], owns[order]
    precisions = {}
    for number in sorted(wanted & truth.scores.keys()):
        true_rows = truth.scores[number][0]
        if not len(true_rows):
            continue
        fits = np.isin(owns, true_rows)
        matched, best = np.unique(rows[fits], return_index=True)
        choice = np.full(len(found.frames), -1)
        choice[matched] = owns[fits][best]
        own_rows, scores = found.scores.get(number, (np.zeros(0, int), np.zeros(0)))
        ranked = choice[own_rows[np.argsort(-scores, kind="stable")]]
        precisions[number] = _area(ranked, len(true_rows)) if np.isfinite(scores).all() else np.nan
    return precisions


def _by_frame(frames: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    rows = collections.defaultdict(list)
    for row, frame in enumerate(frames):
        rows[frame].append(row)
    return rows


def _area(ranked: np.ndarray, truths: int) -> float:
    """`ranked` has each detection's best truth, or -1. Only the first to claim one is right."""
    is_hit = np.zeros(len(ranked), bool)
    is_hit[np.unique(ranked, return_index=True)[1]] = True
    is_hit &= ranked >= 0
    precision = is_hit.cumsum() / np.arange(1, len(ranked) + 1)
    return float(np.maximum.accumulate(precision[::-1])[::-1][is_hit].sum() / truths)


People = tuple[Sequence[Hashable], np.ndarray, np.ndarray]  # Key frames, boxes, and [n, classes].


def frame_map(truth: People, found: People) -> float:
    """The truth has a 1 for each class of a person, and the found have scores."""
    true_rows = {c: (np.flatnonzero(marks), marks) for c, marks in enumerate(truth[2].T)}
    found_rows = {c: (np.arange(len(scores)), scores) for c, scores in enumerate(found[2].T)}
    precisions = class_precisions(Boxes(*truth[:2], true_rows), Boxes(*found[:2], found_rows))
    return float(np.mean(list(precisions.values()))) if precisions else float("nan")


def box_metrics(logits: np.ndarray, marks: np.ndarray, multi_label: bool) -> dict[str, float]:
    if not multi_label:
        labels = marks.argmax(1)
        return {"accuracy": top_k(logits, labels, 1), "loss": cross_entropy(logits, labels)}
    signed = np.where(marks == 1, logits, -logits)
    is_right = ((logits > 0) == (marks == 1)) & ~np.isnan(logits)
    return {
        "element_accuracy": float(is_right.mean()),
        "all_correct": float(is_right.all(1).mean()),
        "loss": float(np.logaddexp(0, -signed).sum(1, dtype=np.float64).mean()),
    }
