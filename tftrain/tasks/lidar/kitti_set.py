"""Scans in KITTI's layout, which are scored as KITTI does."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import override

from tftrain import canvas
from tftrain.console import log
from tftrain.data.point_clouds import describe_resampling
from tftrain.data.roots import data_root
from tftrain.metrics.kitti import Objects, kitti_metrics, too_few_truths
from tftrain.task import Arrays, Example, Split
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.data_set import DataSet, as_truth, detections_in
from tftrain.tasks.lidar.layouts import RANGE_TEXT, KittiLayout, unlabelled_frames
from tftrain.tasks.lidar.pictures import View, birds_eye, with_legend
from tftrain.tasks.lidar.splits import LidarFrames, TrainingFrames
from tftrain.tasks.lidar.synthetic import write_streets

_DRAWN_FRAMES = 6
# The shades go from about a car's roof to the road.
_VIEW = View(x=(-30, 30), z=(0, 60), shaded_y=(0.5, 1.7), pixels=480)


class KittiSet(DataSet):
    """Cars, pedestrians and cyclists in the view of a camera, whose frame is the model's."""

    feature_count = 1

    @override
    def find_classes(self) -> Sequence[str]:
        return self.config.data.types

    @override
    def open_split(self, name: str, classes: Sequence[str]) -> Split:
        listing = self._layout.listing(name)
        if name == "train":
            return TrainingFrames(listing, self.config.data)
        split = LidarFrames(listing, self.config.data)
        truths = _truths(split)
        remark = too_few_truths(truths, split.types) if truths else ""
        if remark:
            log.info(remark)
        return split

    @override
    def open_inputs(self, path: Path, classes: Sequence[str]) -> Split:
        return LidarFrames(unlabelled_frames(path), self.config.data)

    @override
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        """Returns KITTI's average precisions, after "score": the classes' mean moderate 3D R40.

        A split without labels has only "score", which is NaN.
        """
        assert isinstance(split, LidarFrames)
        truths = _truths(split)
        if not truths:
            return {"score": np.nan}
        predicted_truths = [truths[index] for index in predictions["index"]]
        metrics = kitti_metrics(predicted_truths, _results(predictions, split), split.types)
        headline = np.mean([metrics[f"{name}_3d_moderate_r40"] for name in split.types])
        return {"score": float(headline)} | metrics

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        assert isinstance(split, LidarFrames)
        for index, objects in zip(predictions["index"], _results(predictions, split), strict=True):
            path = folder / f"{split.file_of(index).stem}.txt"
            kitti.write_objects(path, objects, are_results=True)

    @override
    def draw(self, predictions: Arrays, split: Split) -> np.ndarray:
        assert isinstance(split, LidarFrames)
        tiles = []
        for row in canvas.evenly_spaced(len(predictions["index"]), _DRAWN_FRAMES):
            index = predictions["index"][row]
            points = split.frames[index].read_points()
            truth = as_truth(*split.labelled_boxes(index))
            picture = birds_eye(points, _VIEW, split.types, truth, detections_in(predictions, row))
            tiles.append(with_legend(picture, split.name(index)))
        return canvas.grid(tiles, columns=3)

    @override
    def draw_example(self, example: Example, classes: Sequence[str]) -> np.ndarray:
        truth = as_truth(example["boxes"], example["labels"])
        return birds_eye(example["points"], _VIEW, classes, truth)

    @override
    def random_points(self, batch_size: int) -> np.ndarray:
        shape = (batch_size, self.config.data.points, 4)
        rng = np.random.default_rng(0)
        return rng.uniform(low=(-10, 0, 5, 0), high=(10, 2, 30, 1), size=shape).astype(np.float32)

    @override
    def preprocessing_steps(self) -> dict[str, dict[str, Any]]:
        return {
            "read": {
                "columns": ["x", "y", "z", "reflectance"],
                "rule": "Take the points to the rectified camera frame, by Tr_velo_to_cam and then "
                "R0_rect. The reflectance goes from 0 to 1.",
            },
            "filter": {
                "rule": f"Keep the finite points within {RANGE_TEXT} that P2 puts in the image."
            },
            "sample": describe_resampling(self.config.data.points),
            "boxes": {
                "columns": ["x", "y", "z", "length", "height", "width", "rotation_y"],
                "rule": "Output boxes give their centre. The class -1 marks an empty row.",
            },
        }

    @functools.cached_property
    def _layout(self) -> KittiLayout:
        data = self.config.data
        return KittiLayout(data_root(data, "streets-1", write_streets), data)


def _truths(split: LidarFrames) -> list[Objects]:
    """Returns the labels of every frame, or nothing if the split has no labels."""
    return [frame.objects for frame in split.frames if frame.objects is not None]


def _results(predictions: Arrays, split: LidarFrames) -> list[Objects]:
    """Returns each predicted frame's detections."""
    types = np.array(split.types)
    results = []
    for row, index in enumerate(predictions["index"]):
        frame = split.frames[index]
        boxes, labels, scores = detections_in(predictions, row)
        results.append(
            kitti.as_objects(types[labels], boxes, scores, frame.calibration, frame.image_size)
        )
    return results
