"""Finds the frames of a KITTI data set, and reads all of each but its scan."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data import faults
from tftrain.data.labels import folders
from tftrain.data.labels.hold_out import hold_out_groups
from tftrain.errors import InputError, abbreviate
from tftrain.geometry import X, Y, Z
from tftrain.metrics.kitti import Objects
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.images import CameraImages

# What the model sees, in metres.
_X_RANGE = (-40, 40)
_Y_RANGE = (-5, 3)
_Z_RANGE = (0, 70)
RANGE_TEXT = "x {} to {}, y {} to {} and z {} to {} m".format(*_X_RANGE, *_Y_RANGE, *_Z_RANGE)

# KITTI's test.txt is not among these, since it lists frames that have no labels.
_USUAL_LISTS = {
    "train": ("train.txt", "training.txt"),
    "eval": ("val.txt", "valid.txt", "validation.txt"),
}


@dataclasses.dataclass(frozen=True)
class Frame:
    """One scan's file, with its calibration and labels."""

    scan: Path
    calibration: kitti.Calibration
    image_size: kitti.ImageSize
    objects: Objects | None  # None if it has no labels.
    plane: np.ndarray | None  # The road, if planes/ has it.
    has_image: bool = True  # If not, its size is the usual one.

    def read_points(self) -> np.ndarray:
        """Returns the points in the image and in range, as float32 [n, 4] in the camera frame."""
        return self.points_in_view(kitti.finite_points(kitti.read_scan(self.scan)))

    def points_in_view(self, scan: np.ndarray) -> np.ndarray:
        """Does the work of `read_points` on the finite points of a scan that has been read."""
        points = self.calibration.in_camera_frame(scan)
        columns, rows = self.calibration.project(points).T
        is_seen = (
            is_in_range(points)
            & _is_within(columns, 0, self.image_size.width)
            & _is_within(rows, 0, self.image_size.height)
        )
        return points[is_seen]

    def named_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the types and the boxes of a frame that has labels."""
        assert self.objects is not None
        return self.objects.types, self.objects.boxes

    def view(self) -> object:
        """Returns all besides the scan that `read_points` depends on."""
        matrices = (self.calibration.to_camera, self.calibration.to_image)
        return tuple(self.image_size), *(matrix.tobytes() for matrix in matrices)


class FrameListing(NamedTuple):
    """The frames of a split."""

    frames: list[Frame]
    source: Path  # The list or folder that they come from.


class KittiLayout:
    """Finds the splits of a data set in the layout of KITTI's object benchmark."""

    def __init__(self, root: Path, data: ConfigDict) -> None:
        self._root = root
        self._data = data
        training = folders.find_folder(root, _has_scans_and_labels)
        if training is None:
            raise InputError(_why_no_training_folder(root))
        self._training = training
        self._testing = training.parent / "testing"

    def listing(self, split: str) -> FrameListing:
        """Returns "train" or "eval". Without an evaluation split, part of the other is held out."""
        if split == "eval" and self._evaluates_test_set:
            return unlabelled_frames(self._testing)
        if self._holds_out:
            scans = self._held_out_scans[split]
            frame_list = self._find_list("train")
        else:
            scans = self._scans(split)
            frame_list = self._find_list(split)
        return FrameListing(_read_frames(scans, labelled=True), frame_list or self._training)

    @property
    def _evaluates_test_set(self) -> bool:
        """Whether `data.eval` names KITTI's test set, and not a list of training/ called test."""
        return self._eval_is_called_test and self._testing.is_dir()

    @property
    def _eval_is_called_test(self) -> bool:
        return Path(self._data.eval).stem in ("test", "testing")

    @property
    def _holds_out(self) -> bool:
        if self._data.hold_out:
            return True
        return not self._data.eval and not self._find_list("eval")

    @functools.cached_property
    def _held_out_scans(self) -> dict[str, list[Path]]:
        return hold_out_groups(self._scans("train"), str, self._data, f"frames in {self._training}")

    def _find_list(self, split: str) -> Path | None:
        parents = (self._root, self._training.parent, self._training)
        return find_frame_list(self._data, split, parents)

    def _scans(self, split: str) -> list[Path]:
        """Returns the scans of the split's list, or without one all that are not evaluated."""
        frame_list = self._find_list(split)
        if frame_list:
            names = kitti.read_frame_list(frame_list)
            return [self._training / "velodyne" / f"{name}.bin" for name in names]
        evaluated = set()
        # With data.hold_out, a list called test is not evaluated, and stored runs trained on it.
        is_unused = self._evaluates_test_set or (self._eval_is_called_test and self._data.hold_out)
        if not is_unused and self._find_list("eval"):
            evaluated = set(self._scans("eval"))
        scans = _find_scans(self._training)
        _warn_of_labels_without_scans(self._training / "label_2", scans)
        return [scan for scan in scans if scan not in evaluated]


def find_frame_list(data: ConfigDict, split: str, parents: Sequence[Path]) -> Path | None:
    """Returns the list of frames that the split's key names, or else a usual one, or None.

    It lies in one of the `parents`, of which the first is the root, or in their ImageSets/.
    """
    named = data[split]
    names = (named, f"{named}.txt") if named else _USUAL_LISTS[split]
    for parent, subfolder, name in itertools.product(parents, ("ImageSets", ""), names):
        path = parent / subfolder / name
        if path.is_file():
            return path
    if named:
        raise InputError(
            f"data.{split} is {named}, but neither {parents[0]} nor its ImageSets/ holds such a "
            "list of frames."
        )
    return None


def is_in_range(points: np.ndarray) -> np.ndarray:
    """Returns which points [n, 3 or more] of the camera frame are near enough for the model."""
    return (
        _is_within(points[:, X], *_X_RANGE)
        & _is_within(points[:, Y], *_Y_RANGE)
        & _is_within(points[:, Z], *_Z_RANGE)
    )


def unlabelled_frames(path: Path) -> FrameListing:
    """Lists one scan, a folder of them, or a folder with velodyne/ at or below it."""
    return FrameListing(_read_frames(_find_scans(path), labelled=False), path)


def _find_scans(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    parent = folders.find_folder(path, _has_scans)
    folder = parent / "velodyne" if parent else path
    files = [entry for entry in folders.entries(folder) if not entry.is_dir()]
    scans = [file for file in files if folders.suffix_of(file.name) == "bin"]
    others = collections.Counter(file.suffix.lower() or "with no suffix" for file in files)
    others.pop(".bin", None)
    counts = abbreviate(f"{count:,} {suffix}" for suffix, count in others.most_common())
    advice = "A scan must be a .bin file of float32 x, y, z and reflectance"
    if not scans:
        found = f", only other files: {counts}" if others else ""
        raise InputError(f"{folder} has no .bin scans{found}. {advice}, in training/velodyne/.")
    if others:
        log.warning("%s", f"{folder} has files that are skipped: {counts}. {advice}.")
    return scans


def _warn_of_labels_without_scans(label_folder: Path, scans: list[Path]) -> None:
    stems = {scan.stem for scan in scans}
    labels = [path for path in folders.entries(label_folder) if path.suffix == ".txt"]
    unused = [path.name for path in labels if path.stem not in stems]
    if unused:
        counts = f"{len(unused):,} of {len(labels):,} label files have no scan"
        log.warning("%s", f"{label_folder}: {counts}, and are skipped: {abbreviate(unused)}.")


def _why_no_training_folder(root: Path) -> str:
    """Says what the folder looks like, and what it should hold."""
    convert = (
        "Convert it to KITTI's object format, which has three files for each frame: "
        "velodyne/NAME.bin, calib/NAME.txt and label_2/NAME.txt."
    )
    raw = folders.find_folder(root, _is_raw_recording)
    if raw:
        return (
            f"{raw} is in KITTI's raw format, with velodyne_points/ and its labels as tracklets, "
            f"which is not read. {convert}"
        )
    tracking = folders.find_folder(root, lambda folder: (folder / "label_02").is_dir())
    if tracking:
        return (
            f"{tracking} is in KITTI's tracking format, with one label file for each sequence, "
            f"which is not read. {convert}"
        )
    return (
        f"{root} has no folder with both velodyne/ and label_2/. Unpack KITTI's velodyne, calib "
        "and label_2 archives into one folder, and make that data.root. For scans of your own "
        "sensor in points/ and labels/, use --config=lidar/custom."
    )


def _is_raw_recording(folder: Path) -> bool:
    return (folder / "tracklet_labels.xml").is_file() or (folder / "velodyne_points").is_dir()


def _has_scans(folder: Path) -> bool:
    return (folder / "velodyne").is_dir()


def _has_scans_and_labels(folder: Path) -> bool:
    return _has_scans(folder) and (folder / "label_2").is_dir()


def _read_frames(scans: list[Path], *, labelled: bool) -> list[Frame]:
    """Reads the frames of one folder. A fault that several of them share is reported once."""
    if not scans:
        return []
    images = CameraImages(scans[0].absolute().parent.parent / "image_2")
    frames = []
    faults_by_kind = collections.defaultdict(list)
    for scan in scans:
        with faults.collecting() as messages, faults.skippable():
            frames.append(_read_frame(scan, images, labelled=labelled))
        for message in messages:
            faults_by_kind[_kind_of(message, scan)].append((scan.stem, message))
    for alike in faults_by_kind.values():
        _report_faults(alike)
    return frames


def _kind_of(message: str, scan: Path) -> str:
    """Returns a message without what is particular to a frame: its name, numbers and quotes."""
    without_quote = message.partition(", found ")[0]
    return re.sub(r"[\d,]+", "", without_quote.replace(f"{scan.stem}.", "."))


def _report_faults(alike: list[tuple[str, str]]) -> None:
    """Raises or collects faults of one kind, each given as a frame's name and a message."""
    _, *other_frames = dict.fromkeys(name for name, _ in alike)
    messages = [message for _, message in alike]
    if other_frames:
        messages = [f"{messages[0]} Other frames have this fault too: {abbreviate(other_frames)}."]
    for message in messages:
        faults.raise_or_collect(InputError(message))


def _read_frame(scan: Path, images: CameraImages, *, labelled: bool) -> Frame:
    folder = scan.absolute().parent.parent
    text_name = f"{scan.stem}.txt"
    kitti.check_scan(scan)
    calibration = kitti.read_calibration(folder / "calib" / text_name)
    objects = None
    plane = None
    if labelled:
        objects = kitti.read_objects(folder / "label_2" / text_name)
        if (folder / "planes" / text_name).is_file():
            plane = kitti.read_plane(folder / "planes" / text_name)
    image_size = images.size_of(scan.stem)
    if image_size is None:
        usual_size = images.assume_size(scan.stem, calibration)
        return Frame(scan, calibration, usual_size, objects, plane, has_image=False)
    return Frame(scan, calibration, image_size, objects, plane)


def _is_within(values: np.ndarray, low: int, high: int) -> np.ndarray:
    return (low <= values) & (values < high)
