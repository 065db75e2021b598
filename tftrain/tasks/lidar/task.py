"""3D detection in lidar scans, on KITTI."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tftrain import canvas
from tftrain.console import log
from tftrain.data.labels.layout import data_root
from tftrain.errors import InputError
from tftrain.layers import box_coding
from tftrain.metrics.kitti import Objects, kitti_metrics, too_few_truths
from tftrain.models.ssd3d import ssd3d
from tftrain.task import Arrays, Example, Split, Task, Tensors
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.layouts import KittiLayout, read_frames, scans_at
from tftrain.tasks.lidar.losses import ssd3d_losses
from tftrain.tasks.lidar.pictures import birds_eye
from tftrain.tasks.lidar.splits import LidarFrames, TrainingFrames
from tftrain.tasks.lidar.synthetic import write_streets

_SURE, _PINK = 0.3, (255, 200, 200)


class LidarTask(Task):
    unit = "frames"

    def find_classes(self) -> Sequence[str]:
        return self.config.data.types

    def open_split(self, name: str) -> Split:
        frames, source = self._layout.frames(name)
        if name == "train":
            return TrainingFrames(frames, source, self.config.data)
        split = LidarFrames(frames, source, self.config.data)
        if (truths := _truths(split)) and (remark := too_few_truths(truths, split.types)):
            log.info(remark)
        return split

    def build_model(self) -> keras.Model:
        keys = self.config.model
        return ssd3d(keys.name, self.config.data.points, len(self.classes), keys.width)

    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        return ssd3d_losses(model(batch["points"], training=True), batch["boxes"], batch["labels"])

    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        keys, outputs = self.config.eval, model(batch["points"], training=False)
        boxes = box_coding.decode(outputs["values"], outputs["candidates"])
        # A frame with no points is all zeros, and has nothing to find.
        has_points = tf.reduce_any(batch["points"] != 0, (1, 2), keepdims=True)
        scores = tf.where(has_points, tf.sigmoid(outputs["logits"]), -1.0)
        return box_coding.suppress(boxes, scores, keys.min_score, keys.nms_overlap, keys.max_boxes)

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        """The headline is moderate 3D R40, as the mean over the classes. No labels give NaN."""
        assert isinstance(split, LidarFrames)
        if not (truths := _truths(split)):
            return {"score": np.nan}
        truths = [truths[index] for index in predictions["index"]]
        metrics = kitti_metrics(truths, _results(predictions, split), split.types)
        headline = np.mean([metrics[f"{name}_3d_moderate_r40"] for name in split.types])
        return {"score": float(headline)} | metrics

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        assert isinstance(split, LidarFrames)
        if folder.name in ("label_2", "calib", "planes"):
            raise InputError(f"Results would overwrite the files in {folder}. Name another folder.")
        for index, found in zip(predictions["index"], _results(predictions, split), strict=True):
            kitti.write_objects(folder / f"{split.file_of(index).stem}.txt", found)

    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        assert isinstance(split, LidarFrames)
        tiles = []
        for row in canvas.spread(len(predictions["index"]), 6):
            index = predictions["index"][row]
            boxes, labels = split.labelled_boxes(index)
            found, is_sure = predictions["boxes"][row], predictions["scores"][row] >= _SURE
            doubted = found[(predictions["classes"][row] >= 0) & ~is_sure]
            groups = (
                (doubted, _PINK),
                (boxes[labels >= 0], canvas.GREEN),
                (found[is_sure], canvas.RED),
            )
            caption = (
                f"{split.name(index)}: true in green, found in red, below {_SURE} in pink",
                canvas.BLACK,
            )
            tiles.append(
                canvas.captioned(birds_eye(split.frames[index].points(), *groups), caption)
            )
        return {"birds_eye": canvas.grid(tiles, 3)}

    def draw_example(self, example: Example) -> np.ndarray:
        boxes = example["boxes"][example["labels"] >= 0]
        return birds_eye(example["points"], (boxes, canvas.GREEN))

    def open_inputs(self, path: Path) -> Split:
        return LidarFrames(read_frames(scans_at(path), labelled=False), path, self.config.data)

    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        path.mkdir(exist_ok=True)
        self.write_predictions(predictions, split, path)

    def serving_example(self) -> Arrays:
        shape = (2, self.config.data.points, 4)
        points = np.random.default_rng(0).uniform((-10, 0, 5, 0), (10, 2, 30, 1), shape)
        return {"points": points.astype(np.float32)}

    @functools.cached_property
    def _layout(self) -> KittiLayout:
        data = self.config.data
        return KittiLayout(data_root(data, "streets-1", write_streets), data)


def _truths(split: LidarFrames) -> list[Objects]:
    return [frame.objects for frame in split.frames if frame.objects is not None]


def _results(predictions: Arrays, split: LidarFrames) -> list[Objects]:
    results = []
    for row, index in enumerate(predictions["index"]):
        kept = (predictions["classes"][row] >= 0) & np.isfinite(predictions["boxes"][row]).all(1)
        classes, boxes, scores = (predictions[x][row][kept] for x in ("classes", "boxes", "scores"))
        frame, types = split.frames[index], np.array(split.types)[classes]
        results.append(kitti.as_objects(types, boxes, scores, frame.calibration, frame.image_size))
    return results
