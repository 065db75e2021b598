"""ModelNet as meshes, as text with name lists and as HDF5, besides the shared layouts."""

import dataclasses
import re
from pathlib import Path

import h5py
import numpy as np

from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.layout import SPLIT_NAMES, Layout
from tftrain.data.labels.listing import Item, Listing, normal_name
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError
from tftrain.tasks.points.decode import CLOUD_SUFFIXES

_MAX_BYTES = 2**33


@dataclasses.dataclass(frozen=True)
class StackedListing(Listing):
    """Clouds that are already in memory. An item's path is a file's name, "#" and a row."""

    stacks: dict[str, np.ndarray] = dataclasses.field(kw_only=True)


class CloudLayout(Layout):
    suffixes = CLOUD_SUFFIXES

    def _find_native_split(self, split: str) -> Listing | None:
        if named := self.named(split):
            if named.suffix == ".h5":
                return _read_hdf5([named])
            return (
                read_name_list(named) if _class_list(named) else super()._find_native_split(split)
            )
        for pattern in ("*{}*.h5", "modelnet*_{}.txt"):
            if paths := self._files(pattern, split):
                # The text archive also has ModelNet10's lists, which sort first.
                return _read_hdf5(paths) if paths[0].suffix == ".h5" else read_name_list(paths[-1])
        if parent := folders.find_folder(self.root, _has_splits_inside_classes):
            return self._read_inner_splits(parent, split)
        return super()._find_native_split(split)

    def _files(self, pattern: str, split: str) -> list[Path]:
        folder = folders.find_folder(self.root, lambda x: any(x.glob(pattern.format("train"))))
        groups = (folder.glob(pattern.format(name)) for name in SPLIT_NAMES[split] if folder)
        visible = (sorted(x for x in group if folders.is_visible(x.name)) for group in groups)
        return next(filter(None, visible), [])

    def _read_inner_splits(self, parent: Path, split: str) -> Listing | None:
        items = []
        for folder in folders.subfolders(parent):
            if inner := folders.child(folder, SPLIT_NAMES[split]):
                paths = folders.files_below(inner, self.suffixes)
                label = normal_name(folder.name)
                items += [Item(f"{folder.name}/{inner.name}/{path}", label) for path in paths]
        return Listing(parent, parent, items) if items else None


def read_name_list(path: Path) -> Listing:
    """Lines such as night_stand_0001 stand for night_stand/night_stand_0001.txt."""
    names = _class_list(path)
    classes = [line.strip() for _, line in read_lines(names)] if names else []
    items = []
    for number, line in read_lines(path):
        row = re.fullmatch(r"(.+)_\d+", line.strip(' \t",;'))
        if row and (row[1] in classes or not classes):
            items.append(Item(f"{row[1]}/{row[0]}.txt", row[1]))
        else:
            raise_or_collect(
                bad_line(path, number, "CLASS_NUMBER, with a class of the shape names", line)
            )
    return Listing(path, path.parent, items, classes)


def _class_list(path: Path) -> Path | None:
    names = path.parent / f"{path.stem.rpartition('_')[0]}_shape_names.txt"
    return names if names.is_file() else None


def _has_splits_inside_classes(folder: Path) -> bool:
    return sum((x / "train").is_dir() for x in folders.subfolders(folder)) > 1


def _read_hdf5(paths: list[Path]) -> StackedListing:
    folder, stacks, items = paths[0].parent, {}, []
    names = folder / "shape_names.txt"
    classes = [line.strip() for _, line in read_lines(names)] if names.is_file() else []
    for path in paths:
        try:
            with h5py.File(path) as file:
                if file["data"].nbytes > _MAX_BYTES:
                    raise InputError(f"{path} holds more than 8 GiB, the limit. Split it.")
                clouds, labels = file["data"][:], file["label"][:].astype(int).ravel().tolist()
            if clouds.ndim != 3 or len(clouds) != len(labels):
                raise ValueError(f"data is {clouds.shape}, and there are {len(labels)} labels")
        except (OSError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or is not HDF5 with data [n, points, 3] and label [n]: {error}"
            ) from None
        stacks[path.name] = clouds
        items += [Item(f"{path.name}#{row}", str(label)) for row, label in enumerate(labels)]
    return StackedListing(folder, folder, items, classes, stacks=stacks)
