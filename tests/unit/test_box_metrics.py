"""The average precision of one's own sensor, against a plain computation with shapely."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from shapely import affinity, box

from tftrain.metrics.boxes import Boxes, box_metrics
from tftrain.tasks.lidar.custom.frames import boxes_for_model, boxes_for_sensor

OVERLAPS = {"cart": 0.5, "post": 0.25}


def overlap(first, second, kind):
    """Takes two boxes in the sensor's frame."""
    outlines = []
    for x, y, _, length, width, _, heading in (first, second):
        outline = box(x - length / 2, y - width / 2, x + length / 2, y + width / 2)
        outlines.append(affinity.rotate(outline, heading, use_radians=True))
    shared = outlines[0].intersection(outlines[1]).area
    sizes = np.array([outline.area for outline in outlines])
    if kind == "3d":
        z, heights = np.array([first, second]).T[[2, 5]]
        shared *= max(min(z + heights / 2) - max(z - heights / 2), 0)
        sizes *= heights
    return shared / (sizes.sum() - shared)


def reference_ap(truths, detections, label, least, kind):
    free = [list(truth.boxes[truth.labels == label]) for truth in truths]
    total = sum(map(len, free))
    found = [
        (score, scan, found_box)
        for scan, each in enumerate(detections)
        for found_box, own_label, score in zip(*each, strict=True)
        if own_label == label
    ]
    hits = []
    for _, scan, found_box in sorted(found, key=lambda row: -row[0]):
        overlaps = [overlap(found_box, true_box, kind) for true_box in free[scan]]
        hits.append(max(overlaps, default=0) >= least)
        if hits[-1]:
            free[scan].pop(np.argmax(overlaps))
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return sum(precisions[rank:].max() for rank in np.flatnonzero(hits)) / total


def random_scans(rng):
    low, high = (-9, -9, -1, 1, 0.5, 1, -np.pi), (9, 9, 0, 4, 2, 2, np.pi)
    truths = [Boxes(rng.uniform(low, high, (4, 7)), np.arange(4) % 2, np.ones(4)) for _ in range(3)]
    detections = []
    for truth in truths:
        rows = rng.integers(4, size=6)  # Some are found twice, and some not at all.
        moved = truth.boxes[rows] + rng.uniform(-0.4, 0.4, (6, 7))
        detections.append(Boxes(moved, truth.labels[rows], rng.random(6)))
    return truths, detections


def scored(truths, detections):
    converted = (
        [each._replace(boxes=boxes_for_model(each.boxes)) for each in scans]
        for scans in (truths, detections)
    )
    return box_metrics(*converted, OVERLAPS)


@settings(max_examples=15)
@given(strategies.integers(0, 2**32))
def test_each_class_matches_shapely(seed):
    truths, detections = random_scans(np.random.default_rng(seed))
    metrics = scored(truths, detections)
    for kind in ("bev", "3d"):
        expected = [
            reference_ap(truths, detections, label, least, kind)
            for label, least in enumerate(OVERLAPS.values())
        ]
        assert [metrics[f"ap_{kind}/{name}"] for name in OVERLAPS] == pytest.approx(expected)
        assert metrics[f"map_{kind}"] == pytest.approx(np.mean(expected))


def test_the_true_boxes_score_1_and_no_boxes_0():
    truths, _ = random_scans(np.random.default_rng(0))
    assert set(scored(truths, truths).values()) == {1}
    nothing = Boxes(np.zeros((0, 7)), np.zeros(0), np.zeros(0))
    assert set(scored(truths, [nothing] * 3).values()) == {0}


def test_a_box_comes_back_from_the_models_frame():
    (truth, *_), _ = random_scans(np.random.default_rng(0))
    np.testing.assert_allclose(boxes_for_sensor(boxes_for_model(truth.boxes)), truth.boxes)
