"""UCF101, HMDB51 and Kinetics as they are downloaded, and folders of videos or of frames."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.layout import SPLIT_NAMES, Layout
from tftrain.data.labels.listing import Item, Listing, in_order, normal_name
from tftrain.data.labels.tables import Table
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.data.videos.frames import VIDEO_SUFFIXES, clips_below
from tftrain.errors import InputError, abbreviate


def ucf101_items(lists: Path, split: str, fold: int) -> tuple[list[Item], list[str]]:
    """Returns the split's clips and the classes. The test lists give a class only by its folder."""
    index = lists / "classInd.txt"
    numbered = []
    for number, line in read_lines(index):
        if not (row := re.fullmatch(r"\s*(\d+)[\s,;]+(\S.*?)\s*", line)):
            raise bad_line(index, number, "a class's id and its name", line)
        numbered.append((int(row[1]), row[2]))
    classes = [name for _, name in sorted(numbered)]
    path = lists / f"{'train' if split == 'train' else 'test'}list{fold:02d}.txt"
    items = []
    for number, line in read_lines(path):
        row = re.fullmatch(r"\s*([^/\\]+)[/\\](.+?\.\w+)(?:[\s,;]+\d+)?\s*", line)
        if not row or row[1].casefold() not in map(str.casefold, classes):
            raise_or_collect(
                bad_line(
                    path,
                    number,
                    "CLASS/FILE with a class of classInd.txt, and an optional id",
                    line,
                )
            )
            continue
        items.append(Item(f"{row[1]}/{row[2]}", row[1]))
    return items, classes


def hmdb51_items(lists: Path, split: str, fold: int) -> tuple[list[Item], list[str]]:
    ending = f"_test_split{fold}.txt"
    paths = [path for path in folders.entries(lists) if path.name.endswith(ending)]
    if not paths:
        raise InputError(f"{lists} has no CLASS{ending}. Check data.fold.")
    items = []
    for path in paths:
        label = path.name.removesuffix(ending)
        for number, line in read_lines(path):
            if not (row := re.fullmatch(r"\s*(.+?)[\s,;]+([012])\s*", line)):
                raise_or_collect(
                    bad_line(path, number, "a file name, then 1 (train), 2 (test) or 0", line)
                )
                continue
            if row[2] == ("1" if split == "train" else "2"):
                items.append(Item(f"{label}/{row[1]}", label))
    return items, [path.name.removesuffix(ending) for path in paths]


def kinetics_items(table: Table) -> Iterator[Item]:
    for number, cells in table.cells("label", "youtube_id", "time_start", "time_end"):
        label, video, *times = cells
        if not all(re.fullmatch(r"\d+([.,]0*)?", time) for time in times):
            raise_or_collect(
                bad_line(table.path, number, "whole seconds as the start and end", ", ".join(cells))
            )
            continue
        start, end = (int(re.split("[.,]", time)[0]) for time in times)
        yield Item(f"{label}/{video}_{start:06d}_{end:06d}.mp4", normal_name(label))


class VideoLayout(Layout):
    suffixes = VIDEO_SUFFIXES

    def _find_native_split(self, split: str) -> Listing | None:
        if self.data[split]:
            return super()._find_native_split(split)
        for marker, read in (("classInd.txt", ucf101_items), ("*_test_split?.txt", hmdb51_items)):
            if lists := folders.find_folder(self.root, functools.partial(_holds, marker)):
                return self._on_disk(lists, *read(lists, split, self.data.fold))
        if kinetics := self._kinetics_list(split):
            return self.read_table(self.table(kinetics))
        return super()._find_native_split(split)

    def read_folder(self, folder: Path) -> Listing:
        return folders.class_folders(folder, clips_below(folder), self.suffixes)

    def read_table(self, table: Table) -> Listing:
        if "youtube_id" not in table.columns:
            return super().read_table(table)
        items = list(kinetics_items(table))
        return self._on_disk(table.path, items, in_order(item.label for item in items))

    def _kinetics_list(self, split: str) -> Path | None:
        places = [self.root, *filter(None, [folders.child(self.root, ["annotations"])])]
        tables = [
            x
            for place in places
            if place.is_dir()
            for x in folders.entries(place)
            if x.suffix == ".csv"
        ]
        for name in SPLIT_NAMES[split]:
            for path in tables:
                if (
                    re.search(rf"(^|[^a-z]){name}(idate)?$", path.stem.lower())
                    and "youtube_id" in self.table(path).columns
                ):
                    return path
        return None

    @functools.cached_property
    def _clips(self) -> dict[str, list[str]]:
        """Every clip below the root, by its name without a suffix, which downloaders change."""
        found: dict[str, list[str]] = {}
        for path in clips_below(self.root):
            found.setdefault(_stem(path), []).append(path)
        return found

    def _on_disk(self, source: Path, items: list[Item], classes: list[str]) -> Listing:
        """Finds each listed clip, wherever it was unpacked. No copy of Kinetics has them all."""
        present, missing = [], []
        for item in items:
            paths = self._clips.get(_stem(item.path)) or self._clips.get(_youtube_id(item.path), [])
            in_class = [path for path in paths if f"/{item.label}/".lower() in f"/{path.lower()}"]
            if paths:
                present.append(Item((in_class or paths)[0], item.label))
            else:
                missing.append(item.path)
        if not present:
            raise InputError(
                f"None of the {len(items):,} clips that {source} lists is below {self.root} "
                f"({abbreviate(missing, 2)}). Unpack the videos there."
            )
        if missing:
            log.warning(
                f"{len(missing):,} of the {len(items):,} clips that {source} lists are missing, "
                f"and are left out: {abbreviate(missing, 3)}."
            )
        return Listing(source, self.root, present, classes)


def _holds(pattern: str, folder: Path) -> bool:
    return any(folder.glob(pattern))


def _stem(path: str) -> str:
    name = normal_name(path.rpartition("/")[2])
    return name.rpartition(".")[0] if folders.suffix_of(name) in VIDEO_SUFFIXES else name


def _youtube_id(path: str) -> str:
    return re.sub(r"_\d{6}_\d{6}$", "", _stem(path))
