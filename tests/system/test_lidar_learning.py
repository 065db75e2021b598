"""The lidar task learns to put boxes on cars."""

import numpy as np

from tests.helpers import evaluate, train
from tftrain.geometry import box_overlaps
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.synthetic import write_streets


def best_overlaps(label_file, result_file):
    """Returns the best 3D IoU of each of a frame's n cars with the n top detections."""
    truth = kitti.read_objects(label_file)
    cars = truth.boxes[truth.types == "car"]
    results = kitti.read_objects(result_file, are_results=True)
    top_boxes = results.boxes[np.argsort(-results.scores)[: len(cars)]]
    overlaps = []
    for car in cars:
        _, in_3d = box_overlaps(np.broadcast_to(car, top_boxes.shape), top_boxes)
        overlaps.append(in_3d.max())
    return overlaps


def test_3dssd_finds_the_cars_of_its_training_frames(tmp_path):
    """KITTI's AP counts only an IoU above 0.7, which takes far longer, so this measures the IoU.

    It is 0 for an untrained model.
    """
    streets = tmp_path / "streets"
    write_streets(streets, counts=(2, 1))
    run = train(
        tmp_path / "run",
        recipe="lidar/small",
        model__width=32,
        data__root=streets,
        data__eval="train",
        data__points=1024,
        data__paste=0,
        data__flip=False,
        train__steps=250,
        train__batch_size=2,
        optimizer__lr=0.02,
        eval__every=0,
        eval__min_score=0,
    )
    evaluate(run, f"--predictions={tmp_path / 'results'}")

    overlaps = []
    for name in ("000000.txt", "000001.txt"):
        overlaps += best_overlaps(streets / "training/label_2" / name, tmp_path / "results" / name)
    assert np.mean(overlaps) > 0.25
