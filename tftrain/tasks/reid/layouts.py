"""Finds the splits of folders or lists of identities, as in Market-1501, and VehicleID's."""

import collections
import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.data.faults import raise_or_collect
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.images.listing import IMAGES
from tftrain.data.labels import folders
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import Item, Listing
from tftrain.data.labels.readings import Reading
from tftrain.data.labels.split_names import SPLIT_NAMES
from tftrain.data.labels.tables import Table
from tftrain.errors import InputError, abbreviate
from tftrain.sampling import Stream, generator

_USUAL_NAMES = {
    "train": ("image_train", "bounding_box_train", *SPLIT_NAMES["train"]),
    "query": ("image_query", "query"),
    "eval": ("image_test", "bounding_box_test", "gallery", "test", *SPLIT_NAMES["eval"]),
}
_VEHICLE_ID_FOLDER = "train_test_split"
_VEHICLE_ID_LISTS = {"train": "train_list.txt", "eval": "test_list_800.txt"}
# How file names start: 0002_c003_1.jpg in VeRi-776 and Market-1501, and 0002_017_03_... in MSMT17.
_FILE_NAMES = (
    re.compile(r"(?P<identity>-?\d+)_c(?P<camera>\d+)", re.IGNORECASE),
    re.compile(r"(?P<identity>\d{4})_\d{3}_(?P<camera>\d{2})_"),
)
_CAMERA_FOLDER = re.compile(r"cam(era)?[ _-]?(\d+|[a-z])|c\d{1,3}s\d+", re.IGNORECASE)
# Market-1501 gives junk this identity. Its distractors, of identity 0, stay: they match no query.
_JUNK = "-1"
_MIN_HELD_OUT_IDENTITIES = 2


class ReidLayout(Layout):
    """A data set of identities, with the splits "train", "query", and "eval" for the gallery."""

    suffixes = IMAGE_SUFFIXES
    media = IMAGES._replace(are_of_identities=True)
    own_layouts = ("vehicle_id",)
    split_names = _USUAL_NAMES
    how_held_out = "as whole identities"

    def __init__(self, root: Path, data: ConfigDict) -> None:
        super().__init__(root, data)
        self._junk_counts: dict[Path, int] = {}

    def queries(self) -> Listing | None:
        """Returns the queries, or None if they must be taken from the "eval" split."""
        return None if self.data.hold_out else self.native_split("query")

    def junk_count(self, listing: Listing) -> int:
        """Returns how many images of junk were dropped from a listing."""
        return self._junk_counts.get(listing.source, 0)

    @override
    def split_parents(self) -> list[Path]:
        """Adds the folders that hold queries, which an archive may have put below the root."""
        names = [*_USUAL_NAMES["query"], "list_query.txt"]
        below = folders.find_folders(self.root, lambda folder: folders.child(folder, names))
        return list(dict.fromkeys([self.root, *below]))

    @override
    def lists_named(self, name: str) -> list[str]:
        return [*super().lists_named(name), f"list_{name}.txt"]

    @override
    def is_labelled(self, folder: Path) -> bool:
        paths = self.contents(folder).examples
        return any(map(_parse_name, paths)) if _are_flat(paths) else super().is_labelled(folder)

    @override
    def read_folder(self, folder: Path) -> Listing:
        """Reads a folder of images that are named for their identities, or a folder for each."""
        paths, skipped = self.contents(folder)
        if _are_flat(paths):
            if folder != self.root:
                folders.report_skipped(folder, skipped)
            return self._without_junk(_read_named_images(folder, paths))
        listing = super().read_folder(folder)
        if self.chosen_layout != "folders":
            _require_identity_folders(listing)
        return self._without_junk(_with_cameras(listing))

    @override
    def read_table(self, table: Table) -> Listing:
        listing = labelled_files(table, self._files_root(table.path), self.suffixes, camera=True)
        return self._without_junk(_with_cameras(listing))

    @override
    def read_shards(self, split: str) -> Listing | None:
        listing = super().read_shards(split)
        return listing and self._without_junk(listing)

    @override
    def hold_out(self, whole: Listing, share: float) -> dict[str, np.ndarray]:
        """Holds out whole identities, since the task is to match ones that were never seen."""
        identities = whole.classes()
        count = max(round(share * len(identities)), _MIN_HELD_OUT_IDENTITIES)
        order = generator(self.data.split_seed, Stream.HOLD_OUT).permutation(len(identities))
        held_out = {identities[number] for number in order[:count]}
        is_held_out = np.array([item.label in held_out for item in whole.items])
        return {"train": np.flatnonzero(~is_held_out), "eval": np.flatnonzero(is_held_out)}

    @override
    def own_readings(self, split: str) -> list[Reading]:
        if split not in _VEHICLE_ID_LISTS:
            return []
        found = folders.find_folders(self.root, lambda path: (path / _VEHICLE_ID_FOLDER).is_dir())
        return [
            Reading("vehicle_id", folder, functools.partial(self._read_vehicle_id, folder, split))
            for folder in found
        ]

    def _read_vehicle_id(self, folder: Path, split: str) -> Listing:
        name = self.data[split] or _VEHICLE_ID_LISTS[split]
        path = folder / _VEHICLE_ID_FOLDER / name
        if not path.exists():
            path = self.root / name
        return labelled_files(self.table(path), folder, self.suffixes)

    def _files_root(self, path: Path) -> Path:
        """The lists of the queries and of the gallery may both start from test/, as in MSMT17."""
        if path.name.lower() not in ("list_query.txt", "list_gallery.txt"):
            return self.root if path.parent not in self.split_parents() else path.parent
        own_name = path.stem.lower().removeprefix("list_")
        return folders.child(path.parent, [own_name, "test"]) or path.parent

    def _without_junk(self, listing: Listing) -> Listing:
        kept = [index for index, item in enumerate(listing.items) if item.label != _JUNK]
        junk = len(listing.items) - len(kept)
        self._junk_counts[listing.source] = junk
        return listing.only(kept).noting(f"{junk:,} images of junk dropped") if junk else listing


def is_junk(path: str) -> bool:
    """Whether a file is named as Market-1501 names the images that no search is to count."""
    parsed = _parse_name(path)
    return parsed is not None and parsed[0] == _JUNK


def _are_flat(paths: list[str]) -> bool:
    return bool(paths) and not any("/" in path for path in paths)


def _read_named_images(folder: Path, names: list[str]) -> Listing:
    items = []
    for name in names:
        if parsed := _parse_name(name):
            items.append(Item(name, *parsed))
        else:
            raise_or_collect(
                InputError(
                    f"{folder / name} is not named IDENTITY_cCAMERA..., as in 0002_c003_1.jpg. "
                    "Rename it, or put each identity's images in a folder of its own."
                )
            )
    return Listing(folder, folder, items)


def _parse_name(path: str) -> tuple[str, str] | None:
    """Returns the identity and the camera in a file's name, without leading zeros."""
    for pattern in _FILE_NAMES:
        if match := pattern.match(path.rpartition("/")[2]):
            return str(int(match["identity"])), str(int(match["camera"]))
    return None


def _with_cameras(listing: Listing) -> Listing:
    """Gives each item that has no camera the one in its file's name, if there is one."""
    items = []
    for item in listing.items:
        parsed = None if item.camera else _parse_name(item.path)
        items.append(dataclasses.replace(item, camera=parsed[1]) if parsed else item)
    return dataclasses.replace(listing, items=items)


def _require_identity_folders(listing: Listing) -> None:
    """Refuses folders that are named for cameras, or that mostly mix the identities in names."""
    names = listing.classes()
    identities = collections.defaultdict(set)
    for item in listing.items:
        if parsed := _parse_name(item.path):
            identities[item.label].add(parsed[0])
    mixed = [name for name, found in identities.items() if len(found) > 1]
    if all(_CAMERA_FOLDER.fullmatch(name) for name in names):
        problem = "are named for cameras"
    elif 2 * len(mixed) > len(names):
        problem = "each hold images that are named for several identities"
    else:
        return
    raise InputError(
        f"The folders in {listing.source} ({abbreviate(names)}) {problem}. Give each identity a "
        "folder, or list the images as path,identity,camera. If these folders are the "
        "identities, set data.layout=folders."
    )
