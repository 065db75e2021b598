"""UCF101, HMDB51 and Kinetics as they are downloaded, and folders of videos or of frames."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from typing_extensions import override

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.layout import SPLIT_NAMES, Layout
from tftrain.data.labels.listing import Item, Listing, in_order, normal_name
from tftrain.data.labels.tables import Table
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.data.videos.listing import VIDEO_SUFFIXES, clip_name, clips_below
from tftrain.errors import InputError, abbreviate

# 1 ApplyEyeMakeup
_UCF101_CLASS = re.compile(r"\s*(?P<id>\d+)[\s,;]+(?P<name>\S.*?)\s*")
# ApplyEyeMakeup/v_ApplyEyeMakeup_g08_c01.avi 1, where the test lists leave off the id.
_UCF101_CLIP = re.compile(r"\s*(?P<label>[^/\\]+)[/\\](?P<file>.+?\.\w+)(?:[\s,;]+\d+)?\s*")
# April_09_brush_hair_u_nm_np1_ba_goo_0.avi 1
_HMDB51_CLIP = re.compile(r"\s*(?P<file>.+?)[\s,;]+(?P<split>[012])\s*")
# 417, or as a spreadsheet may save it, 417.0
_WHOLE_SECONDS = re.compile(r"(?P<seconds>\d+)([.,]0*)?")
# The start and the end in 0wR5jVB-WPk_000417_000427
_KINETICS_TIMES = re.compile(r"_\d{6}_\d{6}$")


class ListedClips(NamedTuple):
    """A split as a data set's lists have it, before its clips are looked for on disk."""

    items: list[Item]
    classes: list[str]


def read_ucf101(lists: Path, split: str, fold: int) -> ListedClips:
    """Reads UCF101's folder of lists. The test lists give a class only by its folder."""
    classes = _ucf101_classes(lists / "classInd.txt")
    folded_classes = {name.casefold() for name in classes}
    stem = "trainlist" if split == "train" else "testlist"
    path = lists / f"{stem}{fold:02d}.txt"
    items = []
    for number, line in read_lines(path):
        row = _UCF101_CLIP.fullmatch(line)
        if row and row["label"].casefold() in folded_classes:
            items.append(Item(f"{row['label']}/{row['file']}", row["label"]))
        else:
            expected = "CLASS/FILE with a class of classInd.txt, and an optional id"
            raise_or_collect(bad_line(path, number, expected, line))
    return ListedClips(items, classes)


def _ucf101_classes(path: Path) -> list[str]:
    ids_and_names = []
    for number, line in read_lines(path):
        row = _UCF101_CLASS.fullmatch(line)
        if not row:
            raise bad_line(path, number, "a class's id and its name", line)
        ids_and_names.append((int(row["id"]), row["name"]))
    return [name for _, name in sorted(ids_and_names)]


def read_hmdb51(lists: Path, split: str, fold: int) -> ListedClips:
    """Reads HMDB51's folder of lists, which has one for each class and fold."""
    ending = f"_test_split{fold}.txt"
    paths = [path for path in folders.entries(lists) if path.name.endswith(ending)]
    if not paths:
        raise InputError(f"{lists} has no CLASS{ending}. Check data.fold.")
    classes = [path.name.removesuffix(ending) for path in paths]
    split_id = "1" if split == "train" else "2"
    items = []
    for label, path in zip(classes, paths, strict=True):
        for number, line in read_lines(path):
            row = _HMDB51_CLIP.fullmatch(line)
            if not row:
                expected = "a file name, then 1 (train), 2 (test) or 0"
                raise_or_collect(bad_line(path, number, expected, line))
            elif row["split"] == split_id:
                items.append(Item(f"{label}/{row['file']}", label))
    return ListedClips(items, classes)


def read_kinetics(table: Table) -> ListedClips:
    """Reads one of Kinetics' tables, and names each clip as the official downloader does."""
    items = []
    for number, cells in table.cells("label", "youtube_id", "time_start", "time_end"):
        label, youtube_id, time_start, time_end = cells
        start = _whole_seconds(time_start)
        end = _whole_seconds(time_end)
        if start is None or end is None:
            expected = "whole seconds as the start and end"
            raise_or_collect(bad_line(table.path, number, expected, ", ".join(cells)))
        else:
            path = f"{label}/{youtube_id}_{start:06d}_{end:06d}.mp4"
            items.append(Item(path, normal_name(label)))
    return ListedClips(items, in_order(item.label for item in items))


def _whole_seconds(cell: str) -> int | None:
    match = _WHOLE_SECONDS.fullmatch(cell)
    return int(match["seconds"]) if match else None


class VideoLayout(Layout):
    """Adds UCF101, HMDB51 and Kinetics to the shared layouts, and takes folders of frames too."""

    suffixes = VIDEO_SUFFIXES

    @override
    def read_folder(self, folder: Path) -> Listing:
        return folders.class_folders(folder, clips_below(folder), self.suffixes)

    @override
    def read_table(self, table: Table) -> Listing:
        if "youtube_id" in table.columns:
            return self._find_on_disk(table.path, read_kinetics(table))
        return super().read_table(table)

    @override
    def _find_native_split(self, split: str) -> Listing | None:
        if self.data[split]:
            return super()._find_native_split(split)
        if lists := self._folder_with("classInd.txt"):
            return self._find_on_disk(lists, read_ucf101(lists, split, self.data.fold))
        if lists := self._folder_with("*_test_split?.txt"):
            return self._find_on_disk(lists, read_hmdb51(lists, split, self.data.fold))
        if table := self._kinetics_table(split):
            return self.read_table(table)
        return super()._find_native_split(split)

    def _folder_with(self, pattern: str) -> Path | None:
        return folders.find_folder(self.root, lambda folder: any(folder.glob(pattern)))

    def _kinetics_table(self, split: str) -> Table | None:
        """Returns the CSV of YouTube ids whose name ends in a word for the split."""
        paths = list(self._csv_files())
        for name in SPLIT_NAMES[split]:
            last_word = re.compile(rf"(^|[^a-z]){name}(idate)?$")  # "val" may be "validate".
            for path in paths:
                if last_word.search(path.stem.lower()) and "youtube_id" in self.table(path).columns:
                    return self.table(path)
        return None

    def _csv_files(self) -> Iterator[Path]:
        for folder in (self.root, folders.child(self.root, ["annotations"])):
            if folder and folder.is_dir():
                yield from (path for path in folders.entries(folder) if path.suffix == ".csv")

    def _find_on_disk(self, source: Path, listed: ListedClips) -> Listing:
        """Finds each listed clip, wherever it was unpacked. No copy of Kinetics has them all."""
        present = []
        missing = []
        for item in listed.items:
            path = self._find_clip(item)
            if path is None:
                missing.append(item.path)
            else:
                present.append(Item(path, item.label))
        total = len(listed.items)
        if not present:
            raise InputError(
                f"None of the {total:,} clips that {source} lists is below {self.root} "
                f"({abbreviate(missing, limit=2)}). Unpack the videos there."
            )
        if missing:
            log.warning(
                f"{len(missing):,} of the {total:,} clips that {source} lists are missing, "
                f"and are left out: {abbreviate(missing, limit=3)}."
            )
        return Listing(source, self.root, present, listed.classes)

    def _find_clip(self, item: Item) -> str | None:
        """Returns a clip of the item's name, from its class's folder if there are several."""
        stem = _stem(item.path)
        youtube_id = _KINETICS_TIMES.sub("", stem)
        paths = self._clips_by_stem.get(stem) or self._clips_by_stem.get(youtube_id)
        if not paths:
            return None
        class_folder = f"/{item.label}/".lower()
        for path in paths:
            if class_folder in f"/{path.lower()}":
                return path
        return paths[0]

    @functools.cached_property
    def _clips_by_stem(self) -> dict[str, list[str]]:
        clips: dict[str, list[str]] = {}
        for path in clips_below(self.root):
            clips.setdefault(_stem(path), []).append(path)
        return clips


def _stem(path: str) -> str:
    return clip_name(path.rpartition("/")[2])
