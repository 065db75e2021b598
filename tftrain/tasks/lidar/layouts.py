"""Finds the frames of a KITTI data set, and reads all of each but its scan."""

import contextlib
import dataclasses
import functools
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from tftrain.data import faults
from tftrain.data.labels import folders
from tftrain.data.labels.layout import SPLIT_NAMES, hold_out_groups
from tftrain.errors import InputError
from tftrain.metrics.kitti import Objects
from tftrain.tasks.lidar import kitti

_USUAL_IMAGE_SIZE = (1242, 375)
_LOW, _HIGH = (-40, -5, 0), (40, 3, 70)  # The model's range in x, y and z, in metres.


@dataclasses.dataclass(frozen=True)
class Frame:
    scan: Path
    calibration: kitti.Calibration
    image_size: tuple[int, int]  # A width and a height.
    objects: Objects | None  # None if it has no labels.
    plane: np.ndarray | None

    def points(self) -> np.ndarray:
        """Those in the image and in range, as float32 [n, 4] in the camera frame."""
        points = self.calibration.in_camera_frame(kitti.read_scan(self.scan))
        pixels = self.calibration.pixels(points)
        columns = [*points.T[:3], *pixels.T]
        limits = zip(columns, (*_LOW, 0, 0), (*_HIGH, *self.image_size), strict=True)
        return points[np.logical_and.reduce([(low <= x) & (x < high) for x, low, high in limits])]


def read_frames(scans: list[Path], labelled: bool) -> list[Frame]:
    frames = []
    for scan in scans:
        with faults.skippable():
            frames.append(_read_frame(scan, labelled))
    return frames


def scans_at(path: Path) -> list[Path]:
    """One scan, a folder of them, or a folder with velodyne/ at or below it."""
    if path.is_file():
        return [path]
    part = folders.find_folder(path, _has_scans)
    folder = part / "velodyne" if part else path
    scans = [x for x in folders.entries(folder) if folders.suffix_of(x.name) == "bin"]
    if not scans:
        raise InputError(f"{folder} has no .bin scans. KITTI keeps them in training/velodyne/.")
    return scans


class KittiLayout:
    def __init__(self, root: Path, data: ConfigDict) -> None:
        self._root = root
        self._data = data
        training = folders.find_folder(root, lambda x: _has_scans(x) and (x / "label_2").is_dir())
        if training is None:
            raise InputError(
                f"{root} has no folder with both velodyne/ and label_2/. Unpack KITTI's velodyne, "
                "calib and label_2 archives into one folder, and make that data.root."
            )
        self._training = training

    def frames(self, split: str) -> tuple[list[Frame], Path]:
        """Also returns the list or folder that they come from."""
        data, testing = self._data, self._training.parent / "testing"
        is_held_out = data.hold_out or not (data.eval or self._list("eval"))
        if split == "eval" and Path(data.eval).stem in ("test", "testing") and testing.is_dir():
            return read_frames(scans_at(testing), labelled=False), testing
        scans = self._held_out[split] if is_held_out else self._scans(split)
        source = self._list("train" if is_held_out else split) or self._training
        return read_frames(scans, labelled=True), source

    def _list(self, split: str) -> Path | None:
        named = self._data[split]
        names = [named, f"{named}.txt"] if named else [f"{x}.txt" for x in SPLIT_NAMES[split][:3]]
        bases = (self._root, self._training.parent, self._training)
        paths = (base / lists / x for base in bases for lists in ("ImageSets", "") for x in names)
        found = next((path for path in paths if path.is_file()), None)
        if named and not found:
            raise InputError(
                f"data.{split} is {named}, but neither {self._root} nor its ImageSets/ holds "
                "such a list of frames."
            )
        return found

    def _scans(self, split: str) -> list[Path]:
        if path := self._list(split):
            names = kitti.read_frame_list(path)
            return [self._training / "velodyne" / f"{name}.bin" for name in names]
        has_own_eval = not self._data.eval or Path(self._data.eval).stem not in ("test", "testing")
        taken = set(self._scans("eval")) if has_own_eval and self._list("eval") else set()
        return [scan for scan in scans_at(self._training) if scan not in taken]

    @functools.cached_property
    def _held_out(self) -> dict[str, list[Path]]:
        return hold_out_groups(self._scans("train"), str, self._data, f"frames in {self._training}")


def _has_scans(folder: Path) -> bool:
    return (folder / "velodyne").is_dir()


def _read_frame(scan: Path, labelled: bool) -> Frame:
    part, text = scan.absolute().parent.parent, f"{scan.stem}.txt"
    kitti.check_scan(scan)
    calibration = kitti.read_calibration(part / "calib" / text)
    objects = kitti.read_objects(part / "label_2" / text) if labelled else None
    has_plane = labelled and (part / "planes" / text).is_file()
    plane = kitti.read_plane(part / "planes" / text) if has_plane else None
    size = _USUAL_IMAGE_SIZE
    picture = part / "image_2" / f"{scan.stem}.png"
    with contextlib.suppress(OSError), Image.open(picture, formats=("PNG", "JPEG")) as image:
        size = image.size
    return Frame(scan, calibration, size, objects, plane)
