"""Finds the scans of a data set from one's own sensor, and reads their labels."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data import faults
from tftrain.data.labels import folders
from tftrain.data.labels.hold_out import hold_out_groups
from tftrain.data.labels.label_text import clean_labels
from tftrain.data.labels.listing import normal_name
from tftrain.data.labels.split_names import SPLIT_NAMES
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.lidar.custom.labels import Objects, read_objects
from tftrain.tasks.lidar.layouts import find_frame_list

SCAN_SUFFIXES = frozenset(("bin", "npy", "pcd", "ply"))


@dataclasses.dataclass(frozen=True)
class Scan:
    """One scan's file, and its labels if it has any."""

    name: str  # Its path below points/, or below the folder of inputs.
    path: Path
    objects: Objects | None = None


class ScanListing(NamedTuple):
    """The scans of a split."""

    scans: list[Scan]
    source: Path  # The list or folder that they come from.


class CustomLayout:
    """Finds the splits in points/NAME.npy, labels/NAME.txt and ImageSets/, as in OpenPCDet.

    Of several folders that have those, each one's path is the start of its scans' names.
    """

    def __init__(self, root: Path, data: ConfigDict) -> None:
        found = list(folders.find_folders(root, _has_scans_and_labels))
        if not found:
            is_kitti = folders.find_folder(root, lambda below: (below / "velodyne").is_dir())
            raise InputError(
                f"{root} has no folder with both points/ and labels/. Put each scan in "
                "points/NAME.npy, .pcd, .ply or .bin, and its boxes in labels/NAME.txt."
                + (" For KITTI's layout, use --config=lidar/small." if is_kitti else "")
            )
        first = found[0]
        top = next(
            up for up in (first, *first.parents) if all(each.is_relative_to(up) for each in found)
        )
        self._parts = {"/".join([*folder.parts[len(top.parts) :], ""]): folder for folder in found}
        self._data = data
        self._list_parents = (root, top)
        self._points = folders.child(top, ["points"]) or top
        self._labels = folders.child(top, ["labels"]) or top
        self._listings: dict[str, ScanListing] = {}

    def listing(self, split: str) -> ScanListing:
        """Returns "train" or "eval". Without evaluation scans, part of the others is held out."""
        if split not in self._listings:
            has_own_eval = self._list_of("eval") or "eval" in self._split_folders
            holds_out = self._data.hold_out or not has_own_eval
            stems = self._held_out[split] if holds_out else self._stems(split)
            source = self._list_of("train" if holds_out else split) or self._points
            self._listings[split] = ScanListing(self._read(stems, source), source)
        return self._listings[split]

    @functools.cached_property
    def _files(self) -> dict[str, Scan]:
        return {
            prefix + stem: dataclasses.replace(scan, name=prefix + scan.name)
            for prefix, folder in self._parts.items()
            for stem, scan in _scans_by_stem(folders.child(folder, ["points"]) or folder).items()
        }

    @functools.cached_property
    def _label_files(self) -> dict[str, Path]:
        return {
            prefix + stem: path
            for prefix, folder in self._parts.items()
            for stem, path in text_files(folders.child(folder, ["labels"]) or folder).items()
        }

    @functools.cached_property
    def _labelled(self) -> list[str]:
        """The stems of the scans that have a label file."""
        _warn_of_strays(self._points, self._files, self._label_files, "scans have no label file")
        _warn_of_strays(self._labels, self._label_files, self._files, "label files have no scan")
        return [stem for stem in self._files if stem in self._label_files]

    @functools.cached_property
    def _split_folders(self) -> dict[str, str]:
        """The folder of each split, if there is one such as train/, and no list."""
        if self._list_of("train") or self._list_of("eval"):
            return {}
        tops = {_top_folder(stem).lower(): _top_folder(stem) for stem in self._labelled}
        chosen = {
            split: tops[name]
            for split, names in SPLIT_NAMES.items()
            for name in reversed(names)  # The most usual name wins.
            if name in tops
        }
        if "train" not in chosen:
            return {}
        if unused := sorted(set(tops.values()) - set(chosen.values())):
            log.warning(
                "%s",
                f"{self._points}: the splits are {' and '.join(chosen.values())}, so these folders "
                f"are left out: {abbreviate(name or '.' for name in unused)}.",
            )
        return chosen

    @functools.cached_property
    def _held_out(self) -> dict[str, list[str]]:
        return hold_out_groups(self._stems("train"), str, self._data, f"scans in {self._points}")

    def _list_of(self, split: str) -> Path | None:
        return find_frame_list(self._data, split, self._list_parents)

    def _stems(self, split: str) -> list[str]:
        """Returns the scans of a split's list or folder, or else all that are not evaluated."""
        scan_list = self._list_of(split)
        if scan_list:
            return read_scan_list(scan_list, self._files, self._points)
        if folder := self._split_folders.get(split):
            return [stem for stem in self._labelled if _top_folder(stem) == folder]
        evaluated = set(self._stems("eval")) if self._list_of("eval") else set()
        return [stem for stem in self._labelled if stem not in evaluated]

    def _read(self, stems: list[str], source: Path) -> list[Scan]:
        """Reads the labels, and gives each class the spelling that is commonest among them."""
        missing = [f"{stem}.txt" for stem in stems if stem not in self._label_files]
        if missing:
            faults.raise_or_collect(
                InputError(
                    f"{self._labels} lacks {abbreviate(missing)}, which {source} lists. A scan "
                    "with no objects needs an empty file."
                )
            )
        labels = {}
        for stem in filter(self._label_files.__contains__, stems):
            with faults.skippable():
                labels[stem] = read_objects(self._label_files[stem])
        as_typed = [name for objects in labels.values() for name in objects.names.tolist()]
        class_of = clean_labels(as_typed, self._labels)
        scans = []
        for stem, objects in labels.items():
            names = np.array([class_of[name] for name in objects.names], str)
            scans.append(
                dataclasses.replace(self._files[stem], objects=objects._replace(names=names))
            )
        return scans


def unlabelled_scans(path: Path) -> ScanListing:
    """Lists one scan, those below a folder, or those of its points/."""
    if path.is_file():
        if folders.suffix_of(path.name) not in SCAN_SUFFIXES:
            raise InputError(
                f"{path} is no scan. Name a .npy, .pcd, .ply or .bin file, or a folder."
            )
        return ScanListing([Scan(path.name, path)], path)
    folder = folders.child(path, ["points"]) or path
    return ScanListing(list(_scans_by_stem(folder).values()), folder)


def text_files(folder: Path) -> dict[str, Path]:
    """Returns the label or result files below a folder, by the stems of their scans."""
    return {stem_of(name): folder / name for name in folders.files_below(folder, ["txt"])}


def stem_of(name: str) -> str:
    """Returns what a scan and its label file have in common: the path without its suffix."""
    return normal_name(name.rpartition(".")[0])


def read_scan_list(path: Path, known: Mapping[str, object], folder: Path) -> list[str]:
    """Returns the stems that a list such as ImageSets/val.txt names, of those that are `known`.

    It takes 7 for 000007, since spreadsheets drop the zeros, and file names for their stems.
    """
    by_number = {stem.lstrip("0"): stem for stem in known if stem.isdecimal()}
    stems: dict[str, None] = {}  # A set that keeps its order.
    for number, line in read_lines(path):
        name = normal_name(line.strip(' \t",;').replace("\\", "/").removeprefix("points/"))
        if name not in known and folders.suffix_of(name) in {*SCAN_SUFFIXES, "txt", "0"}:
            name = stem_of(name)
        if name not in known and name.isdecimal():
            name = by_number.get(name.lstrip("0"), name)
        if name not in known:
            expected = f"the name of a file in {folder} (restore it, or remove the line)"
            faults.raise_or_collect(bad_line(path, number, expected, line))
        elif name in stems:
            faults.raise_or_collect(
                InputError(f"{path}, line {number}: {name} is listed twice. Remove this line.")
            )
        else:
            stems[name] = None
    if not stems:
        raise InputError(f"{path} lists no scan. Write one name per line.")
    return list(stems)


def _top_folder(stem: str) -> str:
    return stem.partition("/")[0] if "/" in stem else ""


def _has_scans_and_labels(folder: Path) -> bool:
    children = (folders.child(folder, [name]) for name in ("points", "labels"))
    return all(child and child.is_dir() for child in children)


def _scans_by_stem(folder: Path) -> dict[str, Scan]:
    names = [item.path for item in folders.unlabelled(folder, SCAN_SUFFIXES).items]
    scans: dict[str, Scan] = {}
    for name in names:
        first = scans.setdefault(stem_of(name), Scan(name, folder / name))
        if first.name != name:
            raise InputError(f"{folder} has both {first.name} and {name}. Keep one of each name.")
    return scans


def _warn_of_strays(
    folder: Path, files: Mapping[str, object], partners: Mapping[str, object], problem: str
) -> None:
    strays = [stem for stem in files if stem not in partners]
    if strays:
        counts = f"{len(strays):,} of {len(files):,} {problem}"
        log.warning("%s", f"{folder}: {counts}, and are left out: {abbreviate(strays)}.")
