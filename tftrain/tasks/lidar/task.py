"""3D detection in lidar scans, of KITTI or of one's own sensor."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain.layers import box_coding
from tftrain.layers.grid import Grid, peaks, rasterize
from tftrain.models.grid_detector import grid_detector
from tftrain.models.ssd3d import ssd3d
from tftrain.preprocessing import Preprocessing
from tftrain.task import Arrays, Example, Split, Task, Tensors
from tftrain.tasks.common import SERVING_BATCH_SIZE
from tftrain.tasks.lidar.custom.data_set import CustomSet
from tftrain.tasks.lidar.data_set import DataSet
from tftrain.tasks.lidar.grid_losses import grid_losses
from tftrain.tasks.lidar.keys import CUSTOM, GRID
from tftrain.tasks.lidar.kitti_set import KittiSet
from tftrain.tasks.lidar.losses import ssd3d_losses

_GRID_CANDIDATES = 512  # The most objects that a scan can be found to have.


class LidarTask(Task):
    """Detects objects as upright 3D boxes, with 3DSSD or with a detector on a grid."""

    unit = "frames"

    @override
    def find_classes(self) -> Sequence[str]:
        return self._data_set.find_classes()

    @override
    def open_split(self, name: str) -> Split:
        return self._data_set.open_split(name, self.classes)

    @override
    def build_model(self) -> keras.Model:
        keys = self.config.model
        features = self._data_set.feature_count
        if self._grid:
            return grid_detector(features, len(self.classes), keys.width)
        return ssd3d(keys.name, self.config.data.points, len(self.classes), keys.width, features)

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        inputs = rasterize(batch["points"], self._window) if self._grid else batch["points"]
        return self.losses_from_outputs(model(inputs, training=True), batch)

    def losses_from_outputs(self, outputs: Tensors, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns what `losses` does, from the model's outputs. Extend it to add a loss.

        Args:
            outputs: Of 3DSSD, among others the centres "candidates", [batch, candidates, 3], and
                their "logits", [batch, candidates, classes]. Of the grid detector, the maps
                "logits" and "values".
            batch: "points", and the true "boxes" with their "labels".
        """
        if self._grid:
            return grid_losses(outputs, batch["boxes"], batch["labels"], self._window)
        # The stored config of a user's subclass may lack the key.
        class_reduction = self.config.train.get("class_reduction", "sum")
        return ssd3d_losses(outputs, batch["boxes"], batch["labels"], class_reduction)

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        """Returns each frame's "boxes", "scores" and "classes", as `box_coding.suppress` does."""
        boxes, scores = self._candidates(model, batch["points"])
        # A frame with no points is all zeros, and has nothing to find.
        has_points = tf.reduce_any(batch["points"] != 0, (1, 2), keepdims=True)
        scores = tf.where(has_points, scores, -1.0)
        keys = self.config.eval
        found = box_coding.suppress(
            boxes,
            scores,
            keys.min_score,
            keys.nms_overlap,
            keys.max_boxes,
            rotated=isinstance(self._data_set, CustomSet),
        )
        as_labelled = self._data_set.boxes_as_labelled(found["boxes"])
        return found | {"boxes": tf.where(found["classes"][..., None] >= 0, as_labelled, 0.0)}

    @override
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        return self._data_set.score(predictions, split)

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Writes a file for each frame, in the form of its labels and with scores."""
        self._data_set.write_predictions(predictions, split, folder)

    @override
    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        return {"birds_eye": self._data_set.draw(predictions, split)}

    @override
    def draw_example(self, example: Example) -> np.ndarray:
        return self._data_set.draw_example(example, self.classes)

    @override
    def open_inputs(self, path: Path) -> Split:
        return self._data_set.open_inputs(path, self.classes)

    @override
    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        """Writes a folder of the files that `write_predictions` does."""
        path.mkdir(exist_ok=True)
        self.write_predictions(predictions, split, path)

    @override
    def serving_example(self) -> Arrays:
        return {"points": self._data_set.random_points(SERVING_BATCH_SIZE)}

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        points = self._data_set.points_for_model(inputs["points"])
        return self.predict(model, inputs | {"points": points})

    @override
    def _preprocessing(self) -> Preprocessing:
        return Preprocessing(self._data_set.preprocessing_steps())

    @override
    def _keys_from_data(self) -> dict[str, Any]:
        return self._data_set.settled_keys()

    @override
    def _lines_for_plan(self) -> Sequence[str]:
        return self._data_set.lines_for_plan()

    def _candidates(self, model: keras.Model, points: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns boxes [batch, n, 7], and their scores [batch, n, classes]."""
        if self._grid:
            maps = model(rasterize(points, self._grid), training=False)
            return peaks(maps["logits"], maps["values"], self._grid, _GRID_CANDIDATES)
        outputs = model(points, training=False)
        boxes = box_coding.decode(outputs["values"], outputs["candidates"])
        return boxes, tf.sigmoid(outputs["logits"])

    @functools.cached_property
    def _data_set(self) -> DataSet:
        is_custom = self.config.data.get("layout") == CUSTOM
        return CustomSet(self.config) if is_custom else KittiSet(self.config)

    @property
    def _grid(self) -> Grid | None:
        """That of a whole scan, if the detector is the one on a grid."""
        if isinstance(self._data_set, CustomSet) and self.config.model.name == GRID:
            return self._data_set.grid
        return None

    @property
    def _window(self) -> Grid:
        """The grid of a training example."""
        assert self._grid
        return self._grid.window(self.config.data.window)
