"""The scores of people's actions, over real boxes only."""

from collections.abc import Hashable, Sequence

import numpy as np

from tftrain.metrics.classification import cross_entropy, top_k
from tftrain.metrics.frame_map import Boxes, class_precisions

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
