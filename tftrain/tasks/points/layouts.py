"""Finds ModelNet as meshes, as text with name lists and as HDF5, besides the shared layouts."""

import dataclasses
import functools
import re
from pathlib import Path

import h5py
import numpy as np
from typing_extensions import override

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import Item, Listing
from tftrain.data.labels.readings import Reading
from tftrain.data.labels.split_names import SPLIT_NAMES
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.points.decode import CLOUD_SUFFIXES

_MAX_HDF5_BYTES = 2**33


@dataclasses.dataclass(frozen=True)
class StackedListing(Listing):
    """Clouds that are already in memory. An item's path is a file's name, "#" and a row."""

    stacks: dict[str, np.ndarray] = dataclasses.field(kw_only=True)  # [rows, points, 3] by file.

    def cloud(self, item_path: str) -> np.ndarray:
        """Returns an item's points."""
        file_name, _, row = item_path.rpartition("#")
        return self.stacks[file_name][int(row)]


class CloudLayout(Layout):
    """Finds the splits of a data set of point clouds or meshes."""

    suffixes = CLOUD_SUFFIXES
    own_layouts = ("hdf5", "modelnet")

    @override
    def own_readings(self, split: str) -> list[Reading]:
        named = self.named_path(split)
        if named and named.suffix == ".h5":
            return [Reading("hdf5", named, functools.partial(_read_hdf5, [named]))]
        if named and _find_class_list(named):
            return [Reading("modelnet", named, functools.partial(_read_name_list, named))]
        if named:
            return []

        readings = []
        for paths in self._find_files("*{split}*.h5", split):
            read = functools.partial(self._read_shards, paths, split)
            readings.append(Reading("hdf5", paths[0].parent, read))
        for paths in self._find_files("modelnet*_{split}.txt", split):
            path = paths[-1]  # The text archive also has ModelNet10's lists, which sort first.
            readings.append(Reading("modelnet", path, functools.partial(_read_name_list, path)))
        return readings

    def _find_files(self, pattern: str, split: str) -> list[list[Path]]:
        """Returns the split's files that fit the pattern, for each folder that has train's."""
        has_training = functools.partial(folders.matching, pattern=pattern.format(split="train"))
        groups = []
        for folder in folders.find_folders(self.root, has_training):
            for name in SPLIT_NAMES[split]:
                if paths := folders.matching(folder, pattern.format(split=name)):
                    groups.append(paths)
                    break
        return groups

    def _read_shards(self, paths: list[Path], split: str) -> StackedListing:
        """Joins HDF5 files, whose names should differ only in their numbers."""
        stems = {re.sub(r"[\d_-]+", "", path.stem) for path in paths}
        if len(stems) > 1 and self.chosen_layout != "hdf5":
            raise InputError(
                f"{abbreviate(path.name for path in paths)} in {paths[0].parent} could be parts "
                f"of one split, or variants of it. Name one with data.{split}, or join them all "
                "with data.layout=hdf5."
            )
        return _read_hdf5(paths)


def _read_name_list(path: Path) -> Listing:
    """Reads lines such as night_stand_0001, which stands for night_stand/night_stand_0001.txt."""
    class_list = _find_class_list(path)
    classes = _read_classes(class_list) if class_list else []
    items = []
    for number, line in read_lines(path):
        name = line.strip(' \t",;')
        match = re.fullmatch(r"(?P<label>.+)_\d+", name)
        if not match or (classes and match["label"] not in classes):
            raise_or_collect(
                bad_line(path, number, "CLASS_NUMBER, with a class of the shape names", line)
            )
            continue
        label = match["label"]
        items.append(Item(f"{label}/{name}.txt", label))
    return Listing(path, path.parent, items, classes)


def _find_class_list(name_list: Path) -> Path | None:
    """Returns modelnet40_shape_names.txt for modelnet40_train.txt, if it exists."""
    data_set, _, _ = name_list.stem.rpartition("_")
    class_list = name_list.parent / f"{data_set}_shape_names.txt"
    return class_list if class_list.is_file() else None


def _read_classes(class_list: Path) -> list[str]:
    return [line.strip() for _, line in read_lines(class_list)]


def _read_hdf5(paths: list[Path]) -> StackedListing:
    """Joins files of one folder, whose shape_names.txt may name the classes."""
    folder = paths[0].parent
    class_list = folder / "shape_names.txt"
    classes = _read_classes(class_list) if class_list.is_file() else []
    stacks = {}
    items = []
    for path in paths:
        clouds, labels = _read_hdf5_file(path)
        stacks[path.name] = clouds
        items += [Item(f"{path.name}#{row}", str(label)) for row, label in enumerate(labels)]
    return StackedListing(folder, folder, items, classes, stacks=stacks)


def _read_hdf5_file(path: Path) -> tuple[np.ndarray, list[int]]:
    """Returns the clouds [n, points, 3] and their labels."""
    try:
        with h5py.File(path) as file:
            if file["data"].nbytes > _MAX_HDF5_BYTES:
                raise InputError(f"{path} holds more than 8 GiB, the limit. Split it.")
            clouds = file["data"][:]
            labels = file["label"][:].astype(int).ravel().tolist()
        if clouds.ndim != 3 or len(clouds) != len(labels):
            raise ValueError(f"data is {clouds.shape}, and there are {len(labels)} labels")
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged, or is not HDF5 with data [n, points, 3] and label [n]: {error}"
        ) from None
    return clouds, labels
