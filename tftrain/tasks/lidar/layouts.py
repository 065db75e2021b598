"""Finds the frames of a KITTI data set, and reads all of each but its scan."""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from tftrain.data import faults
from tftrain.data.labels import folders
from tftrain.data.labels.hold_out import hold_out_groups
from tftrain.errors import InputError
from tftrain.geometry import X, Y, Z
from tftrain.metrics.kitti import Objects
from tftrain.tasks.lidar import kitti

# What the model sees, in metres.
_X_RANGE = (-40, 40)
_Y_RANGE = (-5, 3)
_Z_RANGE = (0, 70)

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

    def read_points(self) -> np.ndarray:
        """Returns the points in the image and in range, as float32 [n, 4] in the camera frame."""
        points = self.calibration.in_camera_frame(kitti.read_scan(self.scan))
        columns, rows = self.calibration.project(points).T
        is_seen = (
            _is_within(points[:, X], *_X_RANGE)
            & _is_within(points[:, Y], *_Y_RANGE)
            & _is_within(points[:, Z], *_Z_RANGE)
            & _is_within(columns, 0, self.image_size.width)
            & _is_within(rows, 0, self.image_size.height)
        )
        return points[is_seen]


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
            raise InputError(
                f"{root} has no folder with both velodyne/ and label_2/. Unpack KITTI's velodyne, "
                "calib and label_2 archives into one folder, and make that data.root."
            )
        self._training = training

    def listing(self, split: str) -> FrameListing:
        """Returns "train" or "eval". Without an evaluation split, part of the other is held out."""
        testing = self._training.parent / "testing"
        if split == "eval" and self._evaluates_test_set and testing.is_dir():
            return unlabelled_frames(testing)
        if self._holds_out:
            scans = self._held_out_scans[split]
            frame_list = self._find_list("train")
        else:
            scans = self._scans(split)
            frame_list = self._find_list(split)
        return FrameListing(_read_frames(scans, labelled=True), frame_list or self._training)

    @property
    def _evaluates_test_set(self) -> bool:
        """Whether `data.eval` names KITTI's test set, which has a folder of its own."""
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
        """Returns the list of frames that the split's key names, or else a usual one, or None."""
        named = self._data[split]
        names = (named, f"{named}.txt") if named else _USUAL_LISTS[split]
        parents = (self._root, self._training.parent, self._training)
        for parent, subfolder, name in itertools.product(parents, ("ImageSets", ""), names):
            path = parent / subfolder / name
            if path.is_file():
                return path
        if named:
            raise InputError(
                f"data.{split} is {named}, but neither {self._root} nor its ImageSets/ holds "
                "such a list of frames."
            )
        return None

    def _scans(self, split: str) -> list[Path]:
        """Returns the scans of the split's list, or without one all that are not evaluated."""
        frame_list = self._find_list(split)
        if frame_list:
            names = kitti.read_frame_list(frame_list)
            return [self._training / "velodyne" / f"{name}.bin" for name in names]
        evaluated = set()
        if not self._evaluates_test_set and self._find_list("eval"):
            evaluated = set(self._scans("eval"))
        return [scan for scan in _find_scans(self._training) if scan not in evaluated]


def unlabelled_frames(path: Path) -> FrameListing:
    """Lists one scan, a folder of them, or a folder with velodyne/ at or below it."""
    return FrameListing(_read_frames(_find_scans(path), labelled=False), path)


def _find_scans(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    parent = folders.find_folder(path, _has_scans)
    folder = parent / "velodyne" if parent else path
    scans = [entry for entry in folders.entries(folder) if folders.suffix_of(entry.name) == "bin"]
    if not scans:
        raise InputError(f"{folder} has no .bin scans. KITTI keeps them in training/velodyne/.")
    return scans


def _has_scans(folder: Path) -> bool:
    return (folder / "velodyne").is_dir()


def _has_scans_and_labels(folder: Path) -> bool:
    return _has_scans(folder) and (folder / "label_2").is_dir()


def _read_frames(scans: list[Path], *, labelled: bool) -> list[Frame]:
    frames = []
    for scan in scans:
        with faults.skippable():
            frames.append(_read_frame(scan, labelled=labelled))
    return frames


def _read_frame(scan: Path, *, labelled: bool) -> Frame:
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
    image_size = _read_image_size(folder / "image_2" / f"{scan.stem}.png")
    return Frame(scan, calibration, image_size, objects, plane)


def _read_image_size(path: Path) -> kitti.ImageSize:
    """Returns the image's size, or the usual one if it cannot be opened: images are optional."""
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            return kitti.ImageSize(*image.size)
    except OSError:
        return kitti.USUAL_IMAGE_SIZE


def _is_within(values: np.ndarray, low: int, high: int) -> np.ndarray:
    return (low <= values) & (values < high)
