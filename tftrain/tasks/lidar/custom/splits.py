"""Scans from one's own sensor as a split."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain import canvas
from tftrain.console import log
from tftrain.data.cache import digest
from tftrain.data.point_clouds import resample
from tftrain.errors import InputError, UnreadableError
from tftrain.geometry import BOX_COLUMNS, GROUND, LENGTH, SIZE, WIDTH, grown, points_inside
from tftrain.layers.grid import Grid
from tftrain.task import Example, Split
from tftrain.tasks.lidar.augment import Scene
from tftrain.tasks.lidar.custom.frames import boxes_for_model
from tftrain.tasks.lidar.custom.layout import Scan, ScanListing
from tftrain.tasks.lidar.custom.sensor import Sensor, describe_spans, is_hit
from tftrain.tasks.lidar.custom.windows import random_window
from tftrain.tasks.lidar.labels import by_class
from tftrain.tasks.lidar.scenes import LabelledBoxes, SceneMaker, labelled_boxes

_SAMPLED_SCANS = 16  # A split reads this many when it is opened.
_MAX_SCALE_RATIO = 20  # Between a feature's largest value and its scale, either way.
_MAX_NAMED = 20
_LOW_SHARE = 0.35  # Of a box's height. If labels give the bottom, that much is underground.
_MIN_LOW_POINTS = 0.01  # Of all points in boxes.
_MAX_STACKED = 0.01  # Of all boxes.
_STACKED_SAMPLE = 200


@dataclasses.dataclass(frozen=True)
class _Frame:
    """A scan as the model sees it. It is a `LabelledScan`."""

    scan: Path
    sensor: Sensor
    names: np.ndarray
    boxes: np.ndarray  # [m, 7], in the model's frame.
    is_in_range: np.ndarray  # [m], of each box's centre.

    def read_points(self) -> np.ndarray:
        return self.sensor.for_model(self.sensor.read(self.scan))

    def named_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        return self.names[self.is_in_range], self.boxes[self.is_in_range]

    def view(self) -> object:
        return self.sensor


class _Survey(NamedTuple):
    """The counts of one scan."""

    rows: int
    hits: int
    in_range: int
    box_points: list[int]  # How many of the points in range each box of the classes holds.
    low_box_points: int  # How many of those lie in the lowest part of their box.
    low: np.ndarray  # The least xyz of the hits, in the sensor's frame.
    high: np.ndarray
    largest_features: np.ndarray  # As magnitudes, at the model's scale.


class Scans(Split):
    """Scans to detect objects in. An example has "points", float32 [data.points, 3 + features].

    What would spoil the whole split is refused when it is opened, from all labels and a sample of
    the scans.

    Args:
        listing: The scans.
        classes: Those to detect. A label's class matches in any letter case.
        sensor: What the model gets of a scan.
        point_count: The value of `data.points`.
        pads: Whether a scan with fewer gets rows of zeros, and not repeats.
    """

    def __init__(
        self,
        listing: ScanListing,
        classes: Sequence[str],
        sensor: Sensor,
        point_count: int,
        *,
        pads: bool,
    ) -> None:
        self.classes = list(classes)
        self._scans = listing.scans
        self._source = listing.source
        self._sensor = sensor
        self._point_count = point_count
        self._pads = pads
        self.frames = [self._frame_of(scan) for scan in listing.scans]
        self._surveys: dict[int, _Survey] = {}  # Of the scans that `check` has inspected.
        self._named_as_empty: set[int] = set()
        self._check_sample()

    def __len__(self) -> int:
        return len(self.frames)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        points = self.frames[index].read_points()
        if not len(points) and len(self._named_as_empty) < _MAX_NAMED:
            if index not in self._named_as_empty:
                problem = "no point is in data.range, so nothing can be found. Check its units."
                log.warning("%s", f"{self.file_of(index)}: {problem}")
            self._named_as_empty.add(index)
        return {"points": self._fill(self._thin(points))}

    @override
    def name(self, index: int) -> str:
        return self._scans[index].name

    @override
    def identity(self, index: int) -> str:
        boxes, labels = self.labelled_boxes(index)
        return f"{self.name(index)} {digest([boxes.tolist(), labels.tolist()])}"

    @override
    def describe(self) -> str:
        parts = [f"scans of {self._source}"]
        others = collections.Counter[str]()
        beyond = collections.Counter[str]()
        for frame in self.frames:
            is_wanted = np.isin(frame.names, self.classes)
            others.update(frame.names[~is_wanted].tolist())
            beyond.update(frame.names[is_wanted & ~frame.is_in_range].tolist())
        if others:
            parts.append(f"boxes of other classes, which are left out: {by_class(others)}")
        if beyond:
            parts.append(f"boxes outside data.range, which cannot be found: {by_class(beyond)}")
        return "; ".join(parts)

    @override
    def file_of(self, index: int) -> Path:
        return self.frames[index].scan

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        labels = self.labelled_boxes(index).labels
        return labels[labels >= 0].tolist()

    @override
    def inspect(self, index: int) -> Sequence[str]:
        survey = self._surveys[index] = self._survey(index)
        return () if survey.in_range else [f"{self.file_of(index)}: no point is in data.range"]

    @override
    def _summary_for_check(self) -> Sequence[str]:
        surveys = list(self._surveys.values())
        if not surveys:
            return ()
        rows = sum(survey.rows for survey in surveys)
        hits = sum(survey.hits for survey in surveys)
        in_range = np.array([survey.in_range for survey in surveys])
        lines = [
            f"{in_range.sum():,} of {rows:,} points are in range. Left out: {rows - hits:,} that "
            f"are NaN, infinite or all 0, and {hits - in_range.sum():,} outside data.range.",
            f"A scan has {in_range.min():,} to {in_range.max():,} points in range. "
            f"{np.sum(in_range > self._point_count):,} are thinned to data.points.",
        ]
        box_points = [count for survey in surveys for count in survey.box_points]
        if box_points:
            lines.append(
                f"{np.count_nonzero(box_points):,} of {len(box_points):,} boxes hold points in "
                f"range, with a median of {np.median(box_points):,.0f}."
            )
        return lines

    def labelled_boxes(self, index: int) -> LabelledBoxes:
        """Returns all of a scan's objects, in the model's frame."""
        frame = self.frames[index]
        return labelled_boxes(frame.names, frame.boxes, self.classes)

    def _thin(self, points: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Draws `data.points` of a scan that has more."""
        if len(points) <= self._point_count:
            return points
        return resample(points, self._point_count, rng)

    def _fill(self, points: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        if not self._pads or len(points) > self._point_count:
            return resample(points, self._point_count, rng)
        return np.pad(points, ((0, self._point_count - len(points)), (0, 0)))

    def _frame_of(self, scan: Scan) -> _Frame:
        names = scan.objects.names.tolist() if scan.objects else []
        boxes = scan.objects.boxes if scan.objects else np.zeros((0, BOX_COLUMNS))
        spelling = {name.casefold(): name for name in self.classes}
        spelled = [
            name if name in self.classes else spelling.get(name.casefold(), name) for name in names
        ]
        is_in_range = self._sensor.is_in_range(boxes)
        return _Frame(
            scan.path, self._sensor, np.array(spelled, str), boxes_for_model(boxes), is_in_range
        )

    def _survey(self, index: int) -> _Survey:
        scan = self._sensor.read(self.file_of(index))
        hits = scan[is_hit(scan)]
        points = self._sensor.for_model(hits)
        boxes, labels = self.labelled_boxes(index)
        targets = boxes[labels >= 0]
        low_parts = grown(targets, targets[:, SIZE] * (0, _LOW_SHARE - 1, 0))
        return _Survey(
            rows=len(scan),
            hits=len(hits),
            in_range=len(points),
            box_points=[len(points_inside(points, box)) for box in targets],
            low_box_points=sum(len(points_inside(points, box)) for box in low_parts),
            low=hits[:, :3].min(0, initial=np.inf),
            high=hits[:, :3].max(0, initial=-np.inf),
            largest_features=np.abs(points[:, 3:]).max(0, initial=0),
        )

    def _check_sample(self) -> None:
        """Reads a few scans, of those with targets if there are any."""
        candidates = [index for index in range(len(self)) if self.classes_of(index)]
        candidates = candidates or list(range(len(self)))
        surveys = []
        errors = []
        for position in canvas.evenly_spaced(len(candidates), _SAMPLED_SCANS):
            try:
                surveys.append(self._survey(candidates[position]))
            except (UnreadableError, OSError) as error:
                errors.append(error)
        if len(errors) > len(surveys):
            counts = f"{len(errors)} of {len(errors) + len(surveys)} sampled scans"
            raise InputError(f"{self._source}: {counts} cannot be read. {errors[0]}")
        if surveys:
            self._check_points(surveys)
            self._check_features(surveys)
            self._check_boxes([count for survey in surveys for count in survey.box_points])
            self._check_heights(surveys)
        self._check_stacking()

    def _check_heights(self, surveys: Sequence[_Survey]) -> None:
        inside = sum(sum(survey.box_points) for survey in surveys)
        low = sum(survey.low_box_points for survey in surveys)
        if low + 1 < _MIN_LOW_POINTS * inside:
            log.warning(
                "%s",
                f"{self._source}: the lowest third of the sampled boxes has {low:,} of their "
                f"{inside:,} points. If z is a box's bottom, add dz / 2: it must be the centre.",
            )

    def _check_stacking(self) -> None:
        """Warns of boxes whose centres, seen from above, are within half of the narrower's side."""
        stacked = collections.Counter[str]()
        total = 0
        for index in canvas.evenly_spaced(len(self), _STACKED_SAMPLE):
            boxes, labels = self.labelled_boxes(index)
            boxes = boxes[labels >= 0]
            reach = boxes[:, [LENGTH, WIDTH]].min(1) / 2
            distances = np.linalg.norm(boxes[:, None, GROUND] - boxes[:, GROUND], axis=-1)
            is_hidden = np.tril(distances < np.minimum.outer(reach, reach), -1).any(1)
            stacked[self.name(index)] = int(is_hidden.sum())
            total += len(boxes)
        if stacked.total() > _MAX_STACKED * total:
            log.warning(
                "%s",
                f"{self._source}: {stacked.total():,} of {total:,} sampled boxes lie above or in "
                f"another, as in {stacked.most_common(1)[0][0]}. The detector finds one object at "
                "a place on the ground, so label a stack as one box.",
            )

    def _check_points(self, surveys: Sequence[_Survey]) -> None:
        hits = sum(survey.hits for survey in surveys)
        in_range = sum(survey.in_range for survey in surveys)
        if hits and in_range < hits / 100:
            low = np.min([survey.low for survey in surveys], 0)
            high = np.max([survey.high for survey in surveys], 0)
            problem = (
                f"{self._source}: {in_range:,} of {hits:,} sampled points are in data.range "
                f"({self._sensor.describe_range()}). They span {describe_spans(low, high)}. Check "
                "that points and boxes are both in metres and in the sensor's frame."
            )
            if not in_range:
                raise InputError(problem)
            log.warning("%s", problem)

    def _check_features(self, surveys: Sequence[_Survey]) -> None:
        ratios = np.max([survey.largest_features for survey in surveys], 0)
        sensor = self._sensor
        for name, scale, ratio in zip(sensor.features, sensor.scales, ratios, strict=True):
            if ratio and not 1 / _MAX_SCALE_RATIO < ratio < _MAX_SCALE_RATIO:
                log.warning(
                    "%s",
                    f"{self._source}: {name} reaches {ratio * scale:.3g}, and data.feature_scales "
                    f"expects about {scale:g}. If these scans have other units, set that key.",
                )

    def _check_boxes(self, box_points: Sequence[int]) -> None:
        if 2 * np.count_nonzero(box_points) < len(box_points):
            log.warning("%s", self._why_empty(box_points))

    def _why_empty(self, box_points: Sequence[int]) -> str:
        return (
            f"{self._source}: {np.count_nonzero(box_points):,} of {len(box_points):,} sampled "
            "boxes hold a point in data.range. Check that the labels belong to these scans, and "
            "give each box's centre in the scans' frame and units: x forward, y left and z up."
        )


class TrainingScans(Scans):
    """Augmented scans. An example also has the "boxes" and "labels" of `SceneMaker.targets`.

    With a `window`, an example is the part of a scene that this grid covers, moved to the origin.
    """

    def __init__(
        self,
        listing: ScanListing,
        classes: Sequence[str],
        sensor: Sensor,
        data: ConfigDict,
        window: Grid | None,
    ) -> None:
        super().__init__(listing, classes, sensor, data.points, pads=bool(window))
        self._window = window
        listed = len(self)
        if data.skip_empty_frames:
            kept = [index for index in range(listed) if self.classes_of(index)]
            self._scans = [self._scans[index] for index in kept]
            self.frames = [self.frames[index] for index in kept]
        self._skipped = listed - len(self)
        self._scenes = SceneMaker(self.frames, self.classes, data)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        frame = self.frames[index]
        targets = labelled_boxes(*frame.named_boxes(), self.classes)
        scene = self._scenes.paste(Scene(frame.read_points(), *targets), index, None, rng)
        # Thinned as a whole, so that a window is as dense as the scan will be in evaluation.
        scene = Scene(self._thin(scene.points, rng), scene.boxes, scene.labels)
        if self._window:
            scene = random_window(scene, self._window, rng)
        scene = self._scenes.augment(scene, rng)
        return {"points": self._fill(scene.points, rng), **self._scenes.targets(scene)}

    @override
    def describe(self) -> str:
        skipped = f"; {self._skipped:,} with no box of data.types are skipped"
        return super().describe() + (skipped if self._skipped else "")

    @override
    def _check_boxes(self, box_points: Sequence[int]) -> None:
        if box_points and not any(box_points):
            raise InputError(f"There is nothing to learn. {self._why_empty(box_points)}")
        super()._check_boxes(box_points)
