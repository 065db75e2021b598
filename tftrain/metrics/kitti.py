"""KITTI's average precision, by the rules of the official devkit, for all frames at once."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tftrain.geometry import area_of, box_overlaps, rectangle_overlap, shared_area

MIN_OVERLAP = {"car": 0.7, "pedestrian": 0.5, "cyclist": 0.5}
KINDS = ("2d", "aos", "bev", "3d")
# The least height in pixels, and the most occlusion and truncation.
LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
_LOOKALIKES = {"car": "van", "pedestrian": "person_sitting"}
_RECALL_STEPS = 40


@dataclasses.dataclass(frozen=True)
class Objects:
    """The lines of a label or result file, as one array per column."""

    types: np.ndarray  # In lower case.
    truncation: np.ndarray
    occlusion: np.ndarray
    alpha: np.ndarray
    rectangles: np.ndarray  # Left, top, right and bottom, in pixels.
    boxes: np.ndarray  # As in `metrics.boxes`, so by their centre and not their bottom.
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.types)

    def counted(self, name: str, level: str) -> np.ndarray:
        """Which truths a class must find at a difficulty."""
        height, occlusion, truncation = LEVELS[level]
        is_plain = (self.occlusion <= occlusion) & (self.truncation <= truncation)
        return (self.types == name) & is_plain & (self.heights > height)

    @property
    def heights(self) -> np.ndarray:
        return np.abs(self.rectangles[:, 3] - self.rectangles[:, 1])


def kitti_metrics(
    truths: Sequence[Objects], results: Sequence[Objects], names: Sequence[str] = tuple(MIN_OVERLAP)
) -> dict[str, float]:
    """Takes one item per frame. Returns percentages under names such as car_3d_moderate_r40."""
    pairs = _Pairs(truths, results)
    curves = {}
    for name, level in itertools.product(names, LEVELS):
        for kind in ("2d", "bev", "3d"):
            curves[name, kind, level], similarity = pairs.curves(name, kind, level)
            if kind == "2d":
                curves[name, "aos", level] = similarity
    metrics = {}
    for key in itertools.product(names, KINDS, LEVELS):
        metrics["_".join([*key, "r11"])] = 100 * float(curves[key][::4].mean())
        metrics["_".join([*key, "r40"])] = 100 * float(curves[key][1:].mean())
    return metrics


def too_few_truths(truths: Sequence[Objects], names: Sequence[str]) -> str:
    """Says where even perfect results would score under 100, if anywhere."""
    truth = _joined(truths)
    counts = {key: truth.counted(*key).sum() for key in itertools.product(names, LEVELS)}
    few = [f"{name} {level} has {n}" for (name, level), n in counts.items() if n <= _RECALL_STEPS]
    remark = "With 40 or fewer true boxes, even perfect results score under 100"
    return f"{remark}: {', '.join(few)}." if few else ""


def kitti_table(metrics: Mapping[str, Any]) -> str:
    """Lays out whichever classes `metrics` has."""
    lines = []
    for name in (name for name in MIN_OVERLAP if f"{name}_3d_easy_r40" in metrics):
        columns = list(itertools.product(("r11", "r40"), LEVELS))
        title = f"{name.capitalize()} AP at {MIN_OVERLAP[name]}"
        lines.append(f"{title:<20}" + "".join(f"{f'{r.upper()} {x}':>13}" for r, x in columns))
        for kind in KINDS:
            values = (metrics[f"{name}_{kind}_{level}_{recalls}"] for recalls, level in columns)
            lines.append(f"  {kind:<18}" + "".join(f"{value:13.2f}" for value in values))
    return "\n".join(lines)


def _joined(frames: Sequence[Objects]) -> Objects:
    names = (field.name for field in dataclasses.fields(Objects))
    return Objects(*(np.concatenate([getattr(x, name) for x in frames]) for name in names))


class _Pairs:
    """Every truth with every detection of its frame, and their overlaps."""

    def __init__(self, truths: Sequence[Objects], results: Sequence[Objects]) -> None:
        self._truth, self._found = truth, found = _joined(truths), _joined(results)
        sizes = np.array([len(frame) for frame in results])
        frame_of = np.repeat(np.arange(len(truths)), [len(frame) for frame in truths])
        self._line = _places(frame_of)
        self._rows = rows = np.repeat(np.arange(len(truth)), sizes[frame_of])
        self._columns = columns = (sizes.cumsum() - sizes)[frame_of[rows]] + _places(rows)
        rectangles = truth.rectangles[rows], found.rectangles[columns]
        bev, full = box_overlaps(truth.boxes[rows], found.boxes[columns])
        self._overlaps = {"2d": rectangle_overlap(*rectangles), "bev": bev, "3d": full}
        share = shared_area(*rectangles) / np.maximum(area_of(rectangles[1]), 1e-12)
        self._dont_care = np.zeros(len(found))
        np.maximum.at(self._dont_care, columns, share * (truth.types == "dontcare")[rows])

    def curves(self, name: str, kind: str, level: str) -> tuple[np.ndarray, np.ndarray]:
        """Precision and orientation similarity at the 41 recalls."""
        truth, found, least = self._truth, self._found, MIN_OVERLAP[name]
        counted, too_low = truth.counted(name, level), found.heights < LEVELS[level][0]
        judged = (found.types == name) & ~too_low
        takes_part = np.isin(truth.types, [name, _LOOKALIKES.get(name, name)])
        fits = takes_part[self._rows] & (judged | too_low)[self._columns]
        fits &= self._overlaps[kind] > least
        rows, columns, overlaps = self._rows[fits], self._columns[fits], self._overlaps[kind][fits]
        is_hit = counted[rows] & judged[columns]

        by_score = self._match(rows, columns, found.scores[columns], np.ones((1, len(found)), bool))
        thresholds = _thresholds(found.scores[columns[by_score[0] & is_hit]], int(counted.sum()))
        free = found.scores >= thresholds[:, None]
        hits = self._match(rows, columns, overlaps * judged[columns], free) & is_hit
        excused = (self._dont_care > least) & (kind == "2d")
        claims = np.maximum(hits.sum(1) + (free & judged & ~excused).sum(1), 1)
        agreement = (1 + np.cos(truth.alpha[rows] - found.alpha[columns])) / 2
        return _envelope(hits.sum(1) / claims), _envelope((hits * agreement).sum(1) / claims)

    def _match(
        self, rows: np.ndarray, columns: np.ndarray, merit: np.ndarray, free: np.ndarray
    ) -> np.ndarray:
        """Each truth, in file order, takes its free detection of most merit, and the first of ties.

        `free` [thresholds, detections] is updated. Returns which pairs match, [thresholds, pairs].
        """
        order = np.lexsort((-merit, rows))
        # Pairs of one turn are of different frames, so they cannot want the same detection.
        turns = self._line[rows[order]] * (len(rows) + 1) + _places(rows[order])
        waiting = np.ones((len(free), len(self._truth)), bool)
        matched = np.zeros((len(free), len(rows)), bool)
        for turn in np.unique(turns):
            pairs = order[turns == turn]
            matched[:, pairs] = now = waiting[:, rows[pairs]] & free[:, columns[pairs]]
            waiting[:, rows[pairs]] &= ~now
            free[:, columns[pairs]] &= ~now
        return matched


def _places(groups: np.ndarray) -> np.ndarray:
    """Each item's place, from 0, in its run of sorted group numbers."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _thresholds(scores: np.ndarray, truths: int) -> np.ndarray:
    """The scores whose recalls are nearest to 0, 1/40, 2/40 and so on."""
    kept, target = [], 0.0
    for count, score in enumerate(np.sort(scores)[::-1].tolist(), 1):
        if (count + 1) / truths - target >= target - count / truths or count == len(scores):
            kept.append(score)
            target += 1 / _RECALL_STEPS
    return np.array(kept)


def _envelope(values: np.ndarray) -> np.ndarray:
    padded = np.pad(values, (0, _RECALL_STEPS + 1))[: _RECALL_STEPS + 1]
    return np.maximum.accumulate(padded[::-1])[::-1]
