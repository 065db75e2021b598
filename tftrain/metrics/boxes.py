"""Average precision of upright 3D boxes, from above and in 3D, with no camera and no difficulty."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tftrain.geometry import box_overlaps

_KINDS = ("bev", "3d")  # In the order of `box_overlaps`.


class Boxes(NamedTuple):
    """The true or the found objects of one scan."""

    boxes: np.ndarray  # [n, 7], as `tftrain.geometry` defines them.
    labels: np.ndarray  # [n] class numbers. Any that is not a class's does not count.
    scores: np.ndarray  # [n]. Those of true boxes are not read.


def box_metrics(
    truths: Sequence[Boxes], detections: Sequence[Boxes], min_overlaps: Mapping[str, float]
) -> dict[str, float]:
    """Scores the detections of each scan against its truths.

    Args:
        truths: Those of each scan.
        detections: Likewise.
        min_overlaps: For each class, in the order of their numbers, the least IoU of a match.

    Returns:
        "map_3d" and "map_bev", which are means over the classes that have a true box, and then
        "ap_3d/CLASS" and "ap_bev/CLASS" for each of those. All are fractions.
    """
    by_kind: dict[str, dict[str, float]] = {"3d": {}, "bev": {}}
    for label, (name, min_overlap) in enumerate(min_overlaps.items()):
        true_count = sum(int(np.sum(truth.labels == label)) for truth in truths)
        if not true_count:
            continue
        scans = zip(truths, detections, strict=True)
        scores, hits = zip(*(_match(*scan, label, min_overlap) for scan in scans), strict=True)
        for kind, is_hit in zip(_KINDS, np.concatenate(hits, 1), strict=True):
            by_kind[kind][name] = _average_precision(np.concatenate(scores), is_hit, true_count)
    metrics = {}
    for kind, by_class in by_kind.items():
        metrics[f"map_{kind}"] = float(np.mean([*by_class.values()] or np.nan))
    for kind, by_class in by_kind.items():
        metrics |= {f"ap_{kind}/{name}": value for name, value in by_class.items()}
    return metrics


def box_table(metrics: Mapping[str, Any]) -> str:
    """Formats the result of `box_metrics`, with a line for each class and one for their mean."""
    names = [name.removeprefix("ap_3d/") for name in metrics if name.startswith("ap_3d/")]
    if not names:
        return ""
    rows = [(metrics[f"ap_3d/{name}"], metrics[f"ap_bev/{name}"], name) for name in names]
    rows.append((metrics["map_3d"], metrics["map_bev"], "the mean: map_3d and map_bev"))
    lines = [f"{in_3d:8.3f}{from_above:12.3f}  {name}" for in_3d, from_above, name in rows]
    return "\n".join(["AP in 3D  from above  class", *lines])


def _match(
    truth: Boxes, found: Boxes, label: int, min_overlap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Has each detection of a class, the best first, take the free true box that it overlaps most.

    Returns:
        The detections' scores [n], and whether each took a box, [kinds, n].
    """
    true_boxes = truth.boxes[truth.labels == label]
    rows = np.flatnonzero(found.labels == label)
    rows = rows[np.argsort(-found.scores[rows], kind="stable")]
    hits = np.zeros((len(_KINDS), len(rows)), bool)
    if not len(true_boxes) or not len(rows):
        return found.scores[rows], hits
    each_found = np.repeat(found.boxes[rows], len(true_boxes), 0)
    each_true = np.tile(true_boxes, (len(rows), 1))
    for is_hit, flat in zip(hits, box_overlaps(each_found, each_true), strict=True):
        overlaps = flat.reshape(len(rows), len(true_boxes))
        for row, to_truths in enumerate(overlaps):
            best = to_truths.argmax()
            if to_truths[best] >= min_overlap:
                is_hit[row] = True
                overlaps[:, best] = -1
    return found.scores[rows], hits


def _average_precision(scores: np.ndarray, is_hit: np.ndarray, true_count: int) -> float:
    """Returns the area under the curve of the best precision at each recall or a higher one."""
    order = np.argsort(-scores, kind="stable")
    # Equal scores count as one threshold, so the order of the scans makes no difference.
    is_last_of_its_score = np.diff(scores[order], append=-np.inf) != 0
    hits = np.cumsum(is_hit[order])[is_last_of_its_score]
    precisions = hits / (np.flatnonzero(is_last_of_its_score) + 1)
    envelope = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(np.sum(np.diff(hits, prepend=0) * envelope) / true_count)
