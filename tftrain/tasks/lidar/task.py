"""3D detection in lidar scans, on KITTI."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain import canvas
from tftrain.console import log
from tftrain.data.roots import data_root
from tftrain.layers import box_coding
from tftrain.metrics.kitti import Objects, kitti_metrics, too_few_truths
from tftrain.models.ssd3d import ssd3d
from tftrain.task import Arrays, Example, Split, Task, Tensors
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.layouts import KittiLayout, unlabelled_frames
from tftrain.tasks.lidar.losses import ssd3d_losses
from tftrain.tasks.lidar.pictures import ColouredBoxes, birds_eye
from tftrain.tasks.lidar.splits import LidarFrames, TrainingFrames
from tftrain.tasks.lidar.synthetic import write_streets

_DRAWN_FRAMES = 6
_CONFIDENT_SCORE = 0.3  # Detections below it are drawn paler.
_PINK = (255, 200, 200)


class LidarTask(Task):
    """Detects cars, pedestrians and cyclists with 3DSSD, and scores them as KITTI does."""

    unit = "frames"

    @override
    def find_classes(self) -> Sequence[str]:
        return self.config.data.types

    @override
    def open_split(self, name: str) -> Split:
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
    def build_model(self) -> keras.Model:
        keys = self.config.model
        return ssd3d(keys.name, self.config.data.points, len(self.classes), keys.width)

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        return self.losses_from_outputs(model(batch["points"], training=True), batch)

    def losses_from_outputs(self, outputs: Tensors, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns what `losses` does, from the model's outputs. Extend it to add a loss.

        Args:
            outputs: Among others, the centres "candidates", [batch, candidates, 3], and their
                "logits", [batch, candidates, classes].
            batch: "points", and the true "boxes" with their "labels".
        """
        # The stored config of a user's subclass may lack the key.
        class_reduction = self.config.train.get("class_reduction", "sum")
        return ssd3d_losses(outputs, batch["boxes"], batch["labels"], class_reduction)

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        """Returns each frame's "boxes", "scores" and "classes", as `box_coding.suppress` does."""
        outputs = model(batch["points"], training=False)
        boxes = box_coding.decode(outputs["values"], outputs["candidates"])
        # A frame with no points is all zeros, and has nothing to find.
        has_points = tf.reduce_any(batch["points"] != 0, (1, 2), keepdims=True)
        scores = tf.where(has_points, tf.sigmoid(outputs["logits"]), -1.0)
        keys = self.config.eval
        return box_coding.suppress(boxes, scores, keys.min_score, keys.nms_overlap, keys.max_boxes)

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
        """Writes one of KITTI's result files for each frame."""
        assert isinstance(split, LidarFrames)
        for index, objects in zip(predictions["index"], _results(predictions, split), strict=True):
            path = folder / f"{split.file_of(index).stem}.txt"
            kitti.write_objects(path, objects, are_results=True)

    @override
    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        assert isinstance(split, LidarFrames)
        rows = canvas.evenly_spaced(len(predictions["index"]), _DRAWN_FRAMES)
        tiles = [_draw_frame(predictions, row, split) for row in rows]
        return {"birds_eye": canvas.grid(tiles, columns=3)}

    @override
    def draw_example(self, example: Example) -> np.ndarray:
        boxes = example["boxes"][example["labels"] >= 0]
        return birds_eye(example["points"], ColouredBoxes(boxes, canvas.GREEN))

    @override
    def open_inputs(self, path: Path) -> Split:
        return LidarFrames(unlabelled_frames(path), self.config.data)

    @override
    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        """Writes a folder of KITTI's result files."""
        path.mkdir(exist_ok=True)
        self.write_predictions(predictions, split, path)

    @override
    def serving_example(self) -> Arrays:
        shape = (2, self.config.data.points, 4)
        rng = np.random.default_rng(0)
        points = rng.uniform(low=(-10, 0, 5, 0), high=(10, 2, 30, 1), size=shape)
        return {"points": points.astype(np.float32)}

    @functools.cached_property
    def _layout(self) -> KittiLayout:
        data = self.config.data
        return KittiLayout(data_root(data, "streets-1", write_streets), data)


def _truths(split: LidarFrames) -> list[Objects]:
    """Returns the labels of every frame, or nothing if the split has no labels."""
    return [frame.objects for frame in split.frames if frame.objects is not None]


def _results(predictions: Arrays, split: LidarFrames) -> list[Objects]:
    """Returns each predicted frame's detections, without padding and boxes that are not finite."""
    types = np.array(split.types)
    results = []
    for row, index in enumerate(predictions["index"]):
        frame = split.frames[index]
        classes = predictions["classes"][row]
        boxes = predictions["boxes"][row]
        scores = predictions["scores"][row]
        kept = (classes >= 0) & np.isfinite(boxes).all(1)
        objects = kitti.as_objects(
            types[classes[kept]], boxes[kept], scores[kept], frame.calibration, frame.image_size
        )
        results.append(objects)
    return results


def _draw_frame(predictions: Arrays, row: int, split: LidarFrames) -> np.ndarray:
    index = predictions["index"][row]
    true_boxes, labels = split.labelled_boxes(index)
    boxes = predictions["boxes"][row]
    is_detection = predictions["classes"][row] >= 0
    is_confident = predictions["scores"][row] >= _CONFIDENT_SCORE
    picture = birds_eye(
        split.frames[index].read_points(),
        ColouredBoxes(boxes[is_detection & ~is_confident], _PINK),
        ColouredBoxes(true_boxes[labels >= 0], canvas.GREEN),
        ColouredBoxes(boxes[is_confident], canvas.RED),
    )
    caption = f"{split.name(index)}: true in green, found in red, below {_CONFIDENT_SCORE} in pink"
    return canvas.captioned(picture, (caption, canvas.BLACK))
