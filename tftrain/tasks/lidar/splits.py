"""KITTI frames as a split."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain import canvas
from tftrain.console import log
from tftrain.data.cache import digest
from tftrain.data.point_clouds import resample
from tftrain.data.settings import plain_settings
from tftrain.errors import InputError, UnreadableError
from tftrain.geometry import BOX_COLUMNS
from tftrain.metrics.kitti import DONT_CARE
from tftrain.task import Example, Split
from tftrain.tasks.lidar import kitti, survey
from tftrain.tasks.lidar.augment import Scene
from tftrain.tasks.lidar.images import fits_image
from tftrain.tasks.lidar.labels import BoxCensus, by_class
from tftrain.tasks.lidar.layouts import FrameListing
from tftrain.tasks.lidar.scan_forms import has_usual_reflectance
from tftrain.tasks.lidar.scenes import LabelledBoxes, SceneMaker, labelled_boxes

_SAMPLED_FRAMES = 16  # A split reads this many scans when it is opened.


class LidarFrames(Split):
    """Frames to detect objects in. An example has "points", float32 [data.points, 4].

    A frame's points are the same wherever it is listed. What would spoil the whole split is
    refused when it is opened, from all labels and a sample of the scans.
    """

    def __init__(self, listing: FrameListing, data: ConfigDict) -> None:
        self.frames = listing.frames
        self.types = [name.lower() for name in data.types]
        self._source = listing.source
        self._data = plain_settings(data)
        self._warned_of: set[str] = set()
        self._surveys: dict[int, survey.Survey] = {}  # Of the frames that `check` has inspected.
        if self.frames:
            self._check_labels()
            self._check_image_sizes()
            self._check_sample()

    def __len__(self) -> int:
        return len(self.frames)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        return {"points": resample(self._read_points(index), self._data.points)}

    @override
    def name(self, index: int) -> str:
        return f"velodyne/{self.frames[index].scan.name}"

    @override
    def identity(self, index: int) -> str:
        boxes, labels = self.labelled_boxes(index)
        return f"{self.name(index)} {digest([boxes.tolist(), labels.tolist()])}"

    @override
    def describe(self) -> str:
        parts = [f"KITTI frames of {self._source}"]
        without_image = sum(not frame.has_image for frame in self.frames)
        if without_image:
            parts.append(f"{without_image:,} with no image, taken as {kitti.USUAL_IMAGE_SIZE}")
        if self._census and self._census.left_out:
            parts.append(f"boxes not in data.types: {by_class(self._census.left_out)}")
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
        self._surveys[index] = self._survey(index)
        if not self._surveys[index].in_view:
            self._warn_of_empty_frame(index)
        return ()

    @override
    def _summary_for_check(self) -> Sequence[str]:
        surveys = list(self._surveys.values())
        if not surveys:
            return ()
        self._check_boxes(surveys)
        return survey.summary(surveys, self._data.points)

    def labelled_boxes(self, index: int) -> LabelledBoxes:
        """Returns a frame's objects of all types but DontCare, which has no box."""
        objects = self.frames[index].objects
        if objects is None:
            return LabelledBoxes(np.zeros((0, BOX_COLUMNS)), np.zeros(0, int))
        has_box = objects.types != DONT_CARE
        return labelled_boxes(objects.types[has_box], objects.boxes[has_box], self.types)

    @functools.cached_property
    def _census(self) -> BoxCensus | None:
        labels = [frame.objects for frame in self.frames if frame.objects is not None]
        return BoxCensus(labels, self.types) if labels else None

    def _read_scan(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns all of a scan, and its finite points. It warns of the first odd one."""
        path = self.frames[index].scan
        scan = kitti.read_scan(path)
        points = kitti.finite_points(scan)
        if len(points) < len(scan):
            self._warn_once(
                "NaN",
                f"{path}: {len(scan) - len(points):,} of its {len(scan):,} points are NaN or "
                "infinite. Such points are left out of every scan.",
            )
        if not has_usual_reflectance(points):
            self._warn_once(
                "reflectance",
                f"{path}: its fourth column, the reflectance, is {points[:, 3].min():.4g} to "
                f"{points[:, 3].max():.4g}, and not within 0 to 1. It is used as it is, so scale "
                "it alike in all scans that a model trains on and predicts.",
            )
        return scan, points

    def _read_points(self, index: int) -> np.ndarray:
        _, points = self._read_scan(index)
        points = self.frames[index].points_in_view(points)
        if not len(points):
            self._warn_of_empty_frame(index)
        return points

    def _survey(self, index: int) -> survey.Survey:
        scan, _ = self._read_scan(index)
        boxes, labels = self.labelled_boxes(index)
        return survey.survey_frame(self.frames[index], scan, boxes[labels >= 0])

    def _with_targets(self) -> list[int]:
        """Returns the indices of the frames that have a box of `data.types`."""
        return [index for index in range(len(self)) if self.classes_of(index)]

    def _check_labels(self) -> None:
        if self._census is None:
            return
        for warning in self._census.warnings(self._source, are_scored=True):
            log.warning("%s", warning)
        if not self._census.wanted.total():
            log.warning("%s", f"Every score will be 0. {self._why_no_targets()}")

    def _why_no_targets(self) -> str:
        assert self._census
        left_out = self._census.left_out
        found = f"only {by_class(left_out)}" if left_out else "and none of another class"
        return (
            f"{self._source} has no box of data.types ({', '.join(self._data.types)}), {found}. "
            "Change data.types, or the class names in label_2/."
        )

    def _check_image_sizes(self) -> None:
        unfit = [
            frame for frame in self.frames if not fits_image(frame.calibration, frame.image_size)
        ]
        if unfit:
            column, row = unfit[0].calibration.image_centre
            log.warning(
                "%s",
                f"{self._source}: in {len(unfit):,} of {len(self):,} frames, the image does not "
                f"fit the calibration. That of {unfit[0].scan.stem} is {unfit[0].image_size}, but "
                f"P2 has its centre at {column:.0f}, {row:.0f}. Points outside the image are left "
                "out, so if the images were resized, restore their size.",
            )

    def _check_sample(self) -> None:
        """Reads a few scans, of frames with targets if there are any."""
        candidates = self._with_targets() or range(len(self))
        surveys = []
        errors = []
        for position in canvas.evenly_spaced(len(candidates), _SAMPLED_FRAMES):
            try:
                surveys.append(self._survey(candidates[position]))
            except (UnreadableError, OSError) as error:
                errors.append(error)
        # A few bad scans are unreadable examples, which are reported when they are loaded.
        if len(errors) > len(surveys):
            counts = f"{len(errors)} of {len(errors) + len(surveys)} sampled scans"
            raise InputError(f"{self._source}: {counts} cannot be read. {errors[0]}")
        survey.require_one_frame(surveys, self._source)
        survey.require_points(surveys, self._source)
        self._check_boxes(surveys)

    def _check_boxes(self, surveys: Sequence[survey.Survey]) -> None:
        warning = survey.too_few_boxes_with_points(surveys, self._source)
        if warning:
            self._warn_once("empty boxes", warning)

    def _warn_of_empty_frame(self, index: int) -> None:
        if "empty frame" not in self._warned_of:  # Finding the cause reads the scan again.
            frame = self.frames[index]
            cause = survey.why_not_in_view(frame)
            self._warn_once("empty frame", f"{frame.scan}: no point is in view. {cause}")

    def _warn_once(self, kind: str, message: str) -> None:
        """Logs only the first warning of a kind, since most frames would repeat it."""
        if kind not in self._warned_of:
            self._warned_of.add(kind)
            log.warning("%s", message)


class TrainingFrames(LidarFrames):
    """Augmented frames. An example also has the "boxes" and "labels" of `SceneMaker.targets`."""

    def __init__(self, listing: FrameListing, data: ConfigDict) -> None:
        super().__init__(listing, data)
        # The stored config of a user's subclass of the task may lack the key.
        if data.get("skip_empty_frames"):
            self.frames = [self.frames[index] for index in self._with_targets()]
        self._skipped = len(listing.frames) - len(self.frames)
        self._scenes = SceneMaker(self.frames, self.types, data)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        scene = Scene(self._read_points(index), *self.labelled_boxes(index))
        scene = self._scenes.paste(scene, index, self.frames[index].plane, rng)
        scene = self._scenes.augment(scene, rng)
        points = resample(scene.points, self._data.points, rng)
        return {"points": points, **self._scenes.targets(scene)}

    @override
    def describe(self) -> str:
        if not self._skipped:
            return super().describe()
        return f"{super().describe()}; {self._skipped:,} with no box of data.types are skipped"

    @override
    def _check_labels(self) -> None:
        assert self._census
        if not self._census.wanted.total():
            raise InputError(f"There is nothing to learn. {self._why_no_targets()}")
        for warning in self._census.warnings(self._source, are_scored=False):
            log.warning("%s", warning)
        absent = [name for name, count in self._census.wanted.items() if not count]
        if absent:
            names = " or ".join(absent)
            log.warning("%s", f"{self._source} has no {names} to learn from. Check data.types.")

    @override
    def _check_boxes(self, surveys: Sequence[survey.Survey]) -> None:
        if not survey.boxes_with_points(surveys):
            cause = survey.too_few_boxes_with_points(surveys, self._source)
            raise InputError(f"There is nothing to learn. {cause}")
        super()._check_boxes(surveys)
