"""VeRi-776, Market-1501, VehicleID, and folders or lists of identities."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.labels import folders
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import Item, Listing
from tftrain.data.labels.tables import Table
from tftrain.errors import InputError
from tftrain.sampling import Stream, generator

_PLACES = {
    "train": ("image_train", "bounding_box_train", "train"),
    "query": ("image_query", "query"),
    "eval": ("image_test", "bounding_box_test", "gallery", "test"),
}
_VEHICLE_ID = {"train": "train_list.txt", "eval": "test_list_800.txt"}
_NAME = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)


class ReidLayout(Layout):
    """Its "eval" split is the gallery. Without queries of its own, each image is a query too."""

    suffixes = IMAGE_SUFFIXES

    @functools.cached_property
    def vehicle_id(self) -> Path | None:
        return folders.find_folder(self.root, lambda x: (x / "train_test_split").is_dir())

    def queries(self) -> Listing | None:
        return None if self.data.hold_out else self.native_split("query")

    def _find_native_split(self, split: str) -> Listing | None:
        if self.vehicle_id and split in _VEHICLE_ID:
            lists = self.vehicle_id / "train_test_split"
            named = self.data[split] or _VEHICLE_ID[split]
            table = self.table(lists / named if (lists / named).exists() else self.root / named)
            return labelled_files(table, self.vehicle_id, self.suffixes)
        place = self.named(split) or self.usual_place(_PLACES[split])
        if not place and (inner := self._unpacked):
            place = folders.child(inner, _PLACES[split])
        if place:
            return self.read_folder(place) if place.is_dir() else self.read_list(place, split)
        return None if split == "query" else super()._find_native_split(split)

    def read_folder(self, folder: Path) -> Listing:
        paths = folders.files_below(folder, self.suffixes)
        names = {path: _NAME.match(path.rpartition("/")[2]) for path in paths}
        if any("/" in path for path in paths) or not paths:
            listing = folders.class_folders(folder, paths, self.suffixes)
            cameras = (str(int(m[2])) if (m := names[item.path]) else "" for item in listing.items)
            pairs = zip(listing.items, cameras, strict=True)
            return dataclasses.replace(listing, items=[Item(x.path, x.label, c) for x, c in pairs])
        for odd in (path for path, name in names.items() if not name):
            raise_or_collect(
                InputError(
                    f"{folder / odd} is not named IDENTITY_cCAMERA..., as in 0002_c003_1.jpg. "
                    "Rename it, or put each identity's images in a folder of its own."
                )
            )
        # Market-1501 marks junk with -1. Its distractors, 0, stay: they match no query.
        items = [
            Item(p, str(int(m[1])), str(int(m[2])))
            for p, m in names.items()
            if m and int(m[1]) != -1
        ]
        return Listing(folder, folder, items)

    def read_table(self, table: Table) -> Listing:
        listing = labelled_files(table, self.root, self.suffixes, camera=True)
        return listing.only(i for i, item in enumerate(listing.items) if item.label != "-1")

    def hold_out(self, whole: Listing, share: float) -> dict[str, list[int]]:
        """Whole identities, since the task is to match ones that were never seen."""
        names = whole.classes()
        order = generator(self.data.split_seed, Stream.HOLD_OUT).permutation(len(names))
        held = {names[number] for number in order[: max(round(share * len(names)), 2)]}
        is_held = np.array([item.label in held for item in whole.items])
        return {
            "train": np.flatnonzero(~is_held).tolist(),
            "eval": np.flatnonzero(is_held).tolist(),
        }

    @functools.cached_property
    def _unpacked(self) -> Path | None:
        return folders.find_folder(self.root, lambda x: folders.child(x, _PLACES["query"]))
