"""Scans from one's own sensor, which are scored by their average precision at an overlap."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain import canvas
from tftrain.console import log
from tftrain.data.labels.listing import in_order
from tftrain.data.point_clouds import describe_resampling
from tftrain.data.point_files import XYZ, Columns
from tftrain.data.roots import data_root
from tftrain.errors import InputError, abbreviate
from tftrain.geometry import X, Y, Z
from tftrain.layers.grid import Grid
from tftrain.metrics.boxes import Boxes, box_metrics
from tftrain.task import Arrays, Example, Split
from tftrain.tasks.lidar.custom import defaults
from tftrain.tasks.lidar.custom.frames import boxes_for_model, boxes_for_sensor, xyz_for_model
from tftrain.tasks.lidar.custom.labels import Objects, write_results
from tftrain.tasks.lidar.custom.layout import CustomLayout, stem_of, unlabelled_scans
from tftrain.tasks.lidar.custom.sensor import Sensor, name_among
from tftrain.tasks.lidar.custom.splits import Scans, TrainingScans
from tftrain.tasks.lidar.custom.synthetic import write_yards
from tftrain.tasks.lidar.data_set import DataSet, as_truth, detections_in
from tftrain.tasks.lidar.keys import AUTO, GRID, check_paste, min_overlaps
from tftrain.tasks.lidar.labels import by_class
from tftrain.tasks.lidar.pictures import View, birds_eye, with_legend

_DRAWN_SCANS = 4
_MAX_COARSENESS = 1.5
_SCAN_PIXELS = 900
_WINDOW_PIXELS = 480
_MAX_CELLS_FROM_ORIGIN = 10**5  # Beyond this, float32 would round points by a hundredth of a cell.


class CustomSet(DataSet):
    """Objects of any classes, all round a sensor. Keys that are left open follow from the data."""

    @property
    @override
    def feature_count(self) -> int:
        return len(self.sensor.features)

    @functools.cached_property
    def sensor(self) -> Sensor:
        """What the model gets of a scan."""
        data = self.config.data
        features = tuple(data.features)
        if features == (AUTO,):
            features = defaults.usual_features(self._sample)
        scales = tuple(data.feature_scales)
        if features and not scales:
            scales = defaults.usual_scales(self._sample, features)
        if len(scales) != len(features):
            raise InputError(
                f"data.feature_scales has {len(scales)} numbers for {len(features)} data.features. "
                "Give one for each, or none."
            )
        corners = tuple(data.range) or defaults.usual_range(self._training_targets.boxes)
        return Sensor(corners, features, scales, data.bin_columns)

    @functools.cached_property
    def grid(self) -> Grid:
        """The grid of a whole scan."""
        low, high = self.sensor.corners_for_model()
        cell = self.config.model.cell
        if cell is None:
            cell = self._usual_cell(extent=max(high[X] - low[X], high[Z] - low[Z]))
        grid = Grid.covering(low, high, cell)
        if max(grid.rows, grid.columns) > defaults.MAX_GRID_SIDE:
            raise InputError(
                f"data.range takes {grid.rows:,} by {grid.columns:,} cells of {cell:g}, and the "
                f"limit is {defaults.MAX_GRID_SIDE:,} a side. Narrow it, or raise model.cell."
            )
        if np.abs([low, high]).max() > _MAX_CELLS_FROM_ORIGIN * cell:
            raise InputError(
                f"The boxes or data.range lie at {self.sensor.describe_range()}, as on a map. Give "
                "points and boxes in the sensor's frame, with the sensor at 0."
            )
        return grid

    @override
    def find_classes(self) -> Sequence[str]:
        return self.config.data.types or in_order(self._training_targets.names.tolist())

    @override
    def open_split(self, name: str, classes: Sequence[str]) -> Split:
        data = self.config.data
        listing = self._layout.listing(name)
        if name == "train":
            check_paste(data.paste, classes)
            self._check_types()
            return TrainingScans(listing, classes, self.sensor, data, self._window)
        min_overlaps(self.config.eval.overlap, classes)  # It refuses now, and not hours from now.
        split = Scans(listing, classes, self.sensor, data.points, pads=bool(self._window))
        if not any(split.classes_of(index) for index in range(len(split))):
            log.warning("%s", f"{listing.source} has no box of {abbreviate(classes)} to score.")
        return split

    @override
    def open_inputs(self, path: Path, classes: Sequence[str]) -> Split:
        point_count = self.config.data.points
        return Scans(
            unlabelled_scans(path), classes, self.sensor, point_count, pads=bool(self._window)
        )

    @override
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        assert isinstance(split, Scans)
        truths = [as_truth(*split.labelled_boxes(index)) for index in predictions["index"]]
        found = [_detections_for_model(predictions, row) for row in range(len(truths))]
        return box_metrics(truths, found, min_overlaps(self.config.eval.overlap, split.classes))

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        assert isinstance(split, Scans)
        names = np.array(split.classes)
        for row, index in enumerate(predictions["index"]):
            boxes, labels, scores = detections_in(predictions, row)
            path = folder / f"{stem_of(split.name(index))}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_results(path, Objects(names[labels], boxes, scores))

    @override
    def draw(self, predictions: Arrays, split: Split) -> np.ndarray:
        assert isinstance(split, Scans)
        tiles = []
        for row in canvas.evenly_spaced(len(predictions["index"]), _DRAWN_SCANS):
            index = predictions["index"][row]
            points = split.frames[index].read_points()
            truth = as_truth(*split.labelled_boxes(index))
            found = _detections_for_model(predictions, row)
            picture = birds_eye(points, self._whole_view, split.classes, truth, found)
            tiles.append(with_legend(picture, split.name(index)))
        return canvas.grid(tiles, columns=2)

    @override
    def draw_example(self, example: Example, classes: Sequence[str]) -> np.ndarray:
        view = self._whole_view._replace(pixels=_WINDOW_PIXELS)
        if self._window:
            start = self._window.low[X]
            view = view._replace(x=(start, -start), z=(start, -start))
        truth = as_truth(example["boxes"], example["labels"])
        points = example["points"]
        return birds_eye(points[points[:, :3].any(1)], view, classes, truth)

    @override
    def random_points(self, batch_size: int) -> np.ndarray:
        sensor = self.sensor
        low = [*sensor.range[:3], *np.zeros(self.feature_count)]
        high = [*sensor.range[3:], *sensor.scales]
        shape = (batch_size, self.config.data.points, len(low))
        return np.random.default_rng(0).uniform(low, high, shape).astype(np.float32)

    @override
    def preprocessing_steps(self) -> dict[str, dict[str, Any]]:
        sample = describe_resampling(self.config.data.points)
        if self._window:
            sample["rule"] = f"Fill up too few points with rows of zeros. {sample['rule']}"
        return {
            "read": {
                "columns": [*XYZ, *self.sensor.features],
                "rule": "Take these columns in the sensor's frame and units, as in training.",
            },
            "filter": {
                "least": self.sensor.range[:3],
                "below": self.sensor.range[3:],
                "rule": "Keep the finite points whose x, y and z are in this range, and not all 0.",
            },
            "sample": sample,
            "boxes": {
                "columns": [*XYZ, "length", "width", "height", "heading"],
                "rule": "Output boxes are as in the label files. The class -1 marks an empty row.",
            },
        }

    @override
    def points_for_model(self, points: tf.Tensor) -> tf.Tensor:
        """Does what `Sensor.for_model` does, but makes padding of the points that it drops."""
        sensor = self.sensor
        xyz = points[..., :3]
        is_in_range = (xyz >= sensor.range[:3]) & (xyz < sensor.range[3:])
        is_kept = tf.reduce_all(is_in_range, -1, keepdims=True)
        is_kept &= tf.reduce_all(tf.abs(points) < np.inf, -1, keepdims=True)
        converted = xyz_for_model(xyz, tf)
        if sensor.features:
            converted = tf.concat([converted, points[..., 3:] / sensor.scales], -1)
        return tf.where(is_kept, converted, 0.0)

    @override
    def boxes_as_labelled(self, boxes: tf.Tensor) -> tf.Tensor:
        return boxes_for_sensor(boxes, tf)

    @override
    def settled_keys(self) -> dict[str, Any]:
        keys: dict[str, Any] = {
            "data.range": self.sensor.range,
            "data.features": self.sensor.features,
            "data.feature_scales": self.sensor.scales,
        }
        return keys | {"model.cell": self.grid.cell} if self._window else keys

    @override
    def lines_for_plan(self) -> Sequence[str]:
        sensor = self.sensor
        features = zip(sensor.features, sensor.scales, strict=True)
        values = ["x", "y", "z", *(f"{name} / {scale:g}" for name, scale in features)]
        line = f"Points: {', '.join(values)}, within {sensor.describe_range()}"
        columns = next(iter(self._sample.values()), {})
        used = {*XYZ, *(name_among(columns, feature) for feature in sensor.features)}
        if unused := [name for name in columns if name not in used]:
            line += f"; columns not in data.features: {abbreviate(unused)}"
        if not self._window:
            return [line]
        grid = self.grid
        return [
            line,
            f"Grid: {grid.rows} by {grid.columns} cells of {grid.cell:g}; training sees windows of "
            f"{self._window.rows} a side",
        ]

    @property
    def _window(self) -> Grid | None:
        is_on_grid = self.config.model.name == GRID
        return self.grid.window(self.config.data.window) if is_on_grid else None

    @property
    def _whole_view(self) -> View:
        low, high = self.sensor.corners_for_model()
        return View((low[X], high[X]), (low[Z], high[Z]), (low[Y], high[Y]), _SCAN_PIXELS)

    @functools.cached_property
    def _layout(self) -> CustomLayout:
        data = self.config.data
        return CustomLayout(data_root(data, "yards-1", write_yards), data)

    @functools.cached_property
    def _sample(self) -> dict[Path, Columns]:
        return defaults.sample_scans(self._layout.listing("train"), self.config.data.bin_columns)

    @functools.cached_property
    def _training_targets(self) -> Objects:
        """All boxes of the training split that are of `data.types`. There is at least one."""
        scans, source = self._layout.listing("train")
        labels = [scan.objects for scan in scans if scan.objects and len(scan.objects.names)]
        if not labels:
            raise InputError(f"There is nothing to learn: no scan of {source} has a valid box.")
        everything = Objects(*map(np.concatenate, zip(*labels, strict=True)))
        wanted = [name.casefold() for name in self.config.data.types]
        is_wanted = [not wanted or name.casefold() in wanted for name in everything.names]
        if not any(is_wanted):
            found = by_class(collections.Counter(everything.names.tolist()))
            raise InputError(
                f"There is nothing to learn: {source} has no box of data.types "
                f"({', '.join(self.config.data.types)}), only {found}. Change or clear data.types."
            )
        return Objects(*(column[is_wanted] for column in everything))

    def _usual_cell(self, extent: float) -> float:
        names, boxes, _ = self._training_targets
        fitting = defaults.fitting_cell(boxes, names.tolist())
        cell = max(fitting, defaults.affordable_cell(extent))
        if cell > _MAX_COARSENESS * fitting:
            scans, _ = self._layout.listing("train")
            reaches = {
                scan.name: np.abs(scan.objects.boxes[:, :2]).max(initial=0)
                for scan in scans
                if scan.objects
            }
            farthest = max(reaches, key=reaches.__getitem__)
            log.warning(
                "%s",
                f"The range is so wide that cells are {cell:g} m, where the boxes need "
                f"{fitting:g}. The farthest box is at {reaches[farthest]:g} m, in {farthest}. If "
                "that is a slip, correct it. Otherwise narrow data.range, or set model.cell.",
            )
        return cell

    def _check_types(self) -> None:
        found = {name.casefold() for name in self._training_targets.names}
        absent = [name for name in self.config.data.types if name.casefold() not in found]
        if absent:
            log.warning("%s", f"No training scan has {' or '.join(absent)}. Check data.types.")


def _detections_for_model(predictions: Arrays, row: int) -> Boxes:
    found = detections_in(predictions, row)
    return found._replace(boxes=boxes_for_model(found.boxes.astype(np.float64)))
