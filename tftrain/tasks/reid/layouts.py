"""Finds the splits of VeRi-776, Market-1501 and VehicleID, or of folders or lists of identities."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
from typing_extensions import override

from tftrain.data.faults import raise_or_collect
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.labels import folders
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import Item, Listing
from tftrain.data.labels.tables import Table
from tftrain.errors import InputError
from tftrain.sampling import Stream, generator

_USUAL_NAMES = {
    "train": ("image_train", "bounding_box_train", "train"),
    "query": ("image_query", "query"),
    "eval": ("image_test", "bounding_box_test", "gallery", "test"),
}
_VEHICLE_ID_FOLDER = "train_test_split"
_VEHICLE_ID_LISTS = {"train": "train_list.txt", "eval": "test_list_800.txt"}
# How VeRi-776's and Market-1501's file names start, as in 0002_c003_1.jpg.
_FILE_NAME = re.compile(r"(?P<identity>-?\d+)_c(?P<camera>\d+)", re.IGNORECASE)
# Market-1501 gives junk this identity. Its distractors, of identity 0, stay: they match no query.
_JUNK = "-1"
_MIN_HELD_OUT_IDENTITIES = 2


class ReidLayout(Layout):
    """A data set of identities, with the splits "train", "query", and "eval" for the gallery."""

    suffixes = IMAGE_SUFFIXES

    @functools.cached_property
    def vehicle_id_root(self) -> Path | None:
        """The folder of VehicleID, if that is the data set."""
        return folders.find_folder(self.root, lambda folder: (folder / _VEHICLE_ID_FOLDER).is_dir())

    def queries(self) -> Listing | None:
        """Returns the queries, or None if they must be taken from the "eval" split."""
        return None if self.data.hold_out else self.native_split("query")

    @override
    def read_folder(self, folder: Path) -> Listing:
        """Reads a folder of images that are named for their identities, or a folder for each."""
        paths = folders.files_below(folder, self.suffixes)
        if paths and not any("/" in path for path in paths):
            return _without_junk(_read_named_images(folder, paths))
        listing = folders.class_folders(folder, paths, self.suffixes)
        items = [dataclasses.replace(item, camera=_camera_of(item.path)) for item in listing.items]
        return dataclasses.replace(listing, items=items)

    @override
    def read_table(self, table: Table) -> Listing:
        return _without_junk(labelled_files(table, self.root, self.suffixes, camera=True))

    @override
    def hold_out(self, whole: Listing, share: float) -> dict[str, list[int]]:
        """Holds out whole identities, since the task is to match ones that were never seen."""
        identities = whole.classes()
        count = max(round(share * len(identities)), _MIN_HELD_OUT_IDENTITIES)
        order = generator(self.data.split_seed, Stream.HOLD_OUT).permutation(len(identities))
        held_out = {identities[number] for number in order[:count]}
        is_held_out = np.array([item.label in held_out for item in whole.items])
        return {
            "train": np.flatnonzero(~is_held_out).tolist(),
            "eval": np.flatnonzero(is_held_out).tolist(),
        }

    @override
    def _find_native_split(self, split: str) -> Listing | None:
        if self.vehicle_id_root and split in _VEHICLE_ID_LISTS:
            return self._read_vehicle_id(self.vehicle_id_root, split)
        path = self.named_path(split) or self.find_by_name(_USUAL_NAMES[split])
        if not path and self._unpacked_root:
            path = folders.child(self._unpacked_root, _USUAL_NAMES[split])
        if path:
            return self.read_folder(path) if path.is_dir() else self.read_list(path, split)
        if split == "query":
            return None
        return super()._find_native_split(split)

    def _read_vehicle_id(self, folder: Path, split: str) -> Listing:
        name = self.data[split] or _VEHICLE_ID_LISTS[split]
        path = folder / _VEHICLE_ID_FOLDER / name
        if not path.exists():
            path = self.root / name
        return labelled_files(self.table(path), folder, self.suffixes)

    @functools.cached_property
    def _unpacked_root(self) -> Path | None:
        """The folder that holds the queries, which an archive may have put below the root."""
        names = _USUAL_NAMES["query"]
        return folders.find_folder(self.root, lambda folder: folders.child(folder, names))


def _read_named_images(folder: Path, names: list[str]) -> Listing:
    items = []
    for name in names:
        match = _FILE_NAME.match(name)
        if match:
            identity = str(int(match["identity"]))
            items.append(Item(name, identity, _camera_of(name)))
        else:
            raise_or_collect(
                InputError(
                    f"{folder / name} is not named IDENTITY_cCAMERA..., as in 0002_c003_1.jpg. "
                    "Rename it, or put each identity's images in a folder of its own."
                )
            )
    return Listing(folder, folder, items)


def _camera_of(path: str) -> str:
    """The camera in the file's name, without leading zeros, or "" if it names none."""
    match = _FILE_NAME.match(path.rpartition("/")[2])
    return str(int(match["camera"])) if match else ""


def _without_junk(listing: Listing) -> Listing:
    return listing.only(index for index, item in enumerate(listing.items) if item.label != _JUNK)
