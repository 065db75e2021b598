"""UCF101, HMDB51 and Kinetics as they are downloaded, and folders of videos or of frames."""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from typing_extensions import override

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels import folders
from tftrain.data.labels.column_values import cell_at
from tftrain.data.labels.hold_out import stratified
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.label_text import tags_in
from tftrain.data.labels.listing import Item, Listing, in_order, normal_name
from tftrain.data.labels.multi_label_layout import MultiLabelLayout
from tftrain.data.labels.readings import Reading, quietly
from tftrain.data.labels.split_names import SPLIT_NAMES, splits_in
from tftrain.data.labels.tables import Table
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.data.shards.layout import SHARDS
from tftrain.data.videos.listing import VIDEO_SUFFIXES, VIDEOS, clip_contents, clip_name
from tftrain.data.videos.series import require_one_series
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.video import stretches

# 1 ApplyEyeMakeup
_UCF101_CLASS = re.compile(r"\s*(?P<id>\d{1,9})[\s,;]+(?P<name>\S.*?)\s*")
# ApplyEyeMakeup/v_ApplyEyeMakeup_g08_c01.avi 1, where the test lists leave off the id.
_UCF101_CLIP = re.compile(r"\s*(?P<label>[^/\\]+)[/\\](?P<file>.+?\.\w+)(?:[\s,;]+\d+)?\s*")
# April_09_brush_hair_u_nm_np1_ba_goo_0.avi 1
_HMDB51_CLIP = re.compile(r"\s*(?P<file>.+?)[\s,;]+(?P<split>[012])\s*")
# 417, or as a spreadsheet may save it, 417.0
_WHOLE_SECONDS = re.compile(r"(?P<seconds>\d{1,9})([.,]0*)?")
# The start and the end in 0wR5jVB-WPk_000417_000427
_KINETICS_TIMES = re.compile(r"_\d{6}_\d{6}$")
# c092 11.90 21.20, as Charades has each label.
_LABEL_WITH_TIMES = re.compile(r"\S+ \d+\.\d+ \d+\.\d+")
_MIN_RECORDINGS_TO_HOLD_OUT = 5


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


class VideoLayout(MultiLabelLayout):
    """Adds UCF101, HMDB51 and Kinetics to the shared layouts, and takes folders of frames too."""

    suffixes = VIDEO_SUFFIXES
    media = VIDEOS
    own_layouts = ("ucf101", "hmdb51", "kinetics")

    @override
    def search(self, folder: Path) -> folders.Contents:
        return clip_contents(folder)

    @override
    def search_class(self, folder: Path) -> folders.Contents:
        return clip_contents(folder, depth=1)

    @override
    def examine(self, listing: Listing) -> None:
        super().examine(listing)
        require_one_series(listing)

    @override
    def read_table(self, table: Table) -> Listing:
        if "youtube_id" in table.columns:
            return self._find_on_disk(table.path, read_kinetics(table), by_class=False)
        times = self.data.get("times")  # The stored config of a user's subclass may lack the key.
        if times is not False:
            table = stretches.with_stretches(table, are_required=bool(times))
        if self._has_several_labels(table):
            listing = super().read_table(table)
        else:
            listing = labelled_files(table, self.root, self.suffixes)
        return stretches.checked(listing, may_be_cut=times is None)

    @override
    def hold_out(self, whole: Listing, share: float) -> dict[str, np.ndarray]:
        """Keeps the stretches of a recording on one side, if there are enough recordings."""
        if whole.layout == SHARDS or not any(item.stretch for item in whole.items):
            return super().hold_out(whole, share)
        strata = self.strata(whole)
        paths = [item.path for item in whole.items]
        _, recordings = np.unique(paths, return_inverse=True)
        rarest = np.zeros(recordings.max() + 1, int)
        for row in np.argsort(-np.bincount(strata)[strata], kind="stable"):
            rarest[recordings[row]] = strata[row]
        held_out = stratified(rarest, share, self.data.split_seed)["eval"]
        if len(rarest) < _MIN_RECORDINGS_TO_HOLD_OUT or not len(held_out):
            return super().hold_out(whole, share)
        self.how_held_out = "as whole recordings"
        is_held_out = np.isin(recordings, held_out)
        return {"train": np.flatnonzero(~is_held_out), "eval": np.flatnonzero(is_held_out)}

    def _has_several_labels(self, table: Table) -> bool:
        """A column that is named for several labels, and has one in each row, is a plain one."""
        column = table.columns.get("label", table.columns.get("labels"))
        if column is None:
            return self.multi_label is not False
        cells = {line: cell_at(row, column) for line, row in table.rows}
        for line, cell in cells.items():
            if _LABEL_WITH_TIMES.match(cell):
                raise InputError(
                    f"{table.path}, line {line}: times inside a label's cell are not read, as in "
                    f"{cell[:40]!r}. Give each label a row, with the columns start and end."
                )
        if self.multi_label is None and "label" not in table.columns:
            at_spaces = not table.is_label_stated and not table.stretches
            return any(
                len(tags_in(cell)) != 1 or (at_spaces and " " in cell) for cell in cells.values()
            )
        return bool(self.multi_label)

    @override
    def own_readings(self, split: str) -> list[Reading]:
        if self.data[split]:
            return []
        readings = []
        for layout, pattern, read in (
            ("ucf101", "classInd.txt", read_ucf101),
            ("hmdb51", "*_test_split?.txt", read_hmdb51),
        ):
            has_lists = functools.partial(folders.matching, pattern=pattern)
            for lists in folders.find_folders(self.root, has_lists):
                read_split = functools.partial(self._read_lists, read, lists, split)
                readings.append(Reading(layout, lists, read_split))
        for path in self._kinetics_tables(split):
            read_rows = functools.partial(self.read_list, path, split)
            readings.append(Reading("kinetics", path, read_rows))
        return readings

    def _read_lists(
        self, read: Callable[[Path, str, int], ListedClips], lists: Path, split: str
    ) -> Listing:
        listed = read(lists, split, self.data.fold)
        return self._find_on_disk(lists, listed, by_class=True).noting(f"fold {self.data.fold}")

    def _kinetics_tables(self, split: str) -> list[Path]:
        """Returns the CSVs of YouTube ids whose names end in the first word for the split."""
        for name in SPLIT_NAMES[split]:
            last_word = re.compile(rf"(^|[^a-z]){name}(idate)?$")  # "val" may be "validate".
            paths = [path for path in self._csv_files() if last_word.search(path.stem.lower())]
            paths = [path for path in paths if self._has_youtube_ids(path)]
            if paths:
                return paths
        return []

    def _has_youtube_ids(self, path: Path) -> bool:
        table = quietly(lambda: self.table(path))
        return table is not None and "youtube_id" in table.columns

    def _csv_files(self) -> Iterator[Path]:
        for folder in (self.root, folders.child(self.root, ["annotations"])):
            if folder and folder.is_dir():
                yield from (path for path in folders.entries(folder) if path.suffix == ".csv")

    def _find_on_disk(self, source: Path, listed: ListedClips, *, by_class: bool) -> Listing:
        """Finds each listed clip, wherever it was unpacked. No copy of Kinetics has them all.

        With `by_class`, a clip's class is part of its name: another class's clip is not it.
        """
        classes = {_folder_name(name) for name in listed.classes} if by_class else set()
        present = []
        missing = []
        ambiguous = []
        claimed: dict[str, str] = {}
        for item in listed.items:
            paths = self._find_clips(item, classes, splits_in(source.stem))
            if not paths:
                missing.append(item.path)
            elif len(paths) > 1:
                ambiguous.append(f"{item.path} could be {' or '.join(paths[:2])}")
            elif _is_claimed(paths[0], item, claimed, by_class=by_class):
                ambiguous.append(f"{paths[0]} could be {claimed[paths[0]]} or {item.path}")
            else:
                present.append(Item(paths[0], item.label))
        total = len(listed.items)
        if not total:
            raise InputError(f"{source} lists no clip for one of the splits. Check data.fold.")
        if ambiguous:
            raise InputError(
                f"{len(ambiguous):,} of the {total:,} clips that {source} lists are ambiguous "
                f"below {self.root}: {abbreviate(ambiguous, limit=2)}. Keep one copy of each "
                "there, in its class's folder and under its whole name, or list the paths in "
                "files that data.train and data.eval name."
            )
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

    def _find_clips(self, item: Item, classes: set[str], splits: set[str]) -> list[str]:
        """Returns the clips that fit the item best, but none from the folders of other classes."""
        stem = _stem(item.path)
        youtube_id = _KINETICS_TIMES.sub("", stem)
        paths = self._clips_by_stem.get(stem) or self._clips_by_stem.get(youtube_id, [])
        label = _folder_name(item.label)
        in_its_class = [path for path in paths if label in _folders_of(path)]
        paths = in_its_class or [path for path in paths if classes.isdisjoint(_folders_of(path))]
        if len(paths) > 1 and len(splits) == 1:  # The list is named for its split.
            paths = [path for path in paths if splits_in(path.split("/")[0]) == splits] or paths
        # Of x.avi and x.mp4 in one folder, the list says which it means.
        if len({clip_name(path) for path in paths}) == 1:
            suffix = folders.suffix_of(item.path)
            return [path for path in paths if folders.suffix_of(path) == suffix] or paths
        return paths

    @functools.cached_property
    def _clips_by_stem(self) -> dict[str, list[str]]:
        clips: dict[str, list[str]] = {}
        for path in self.search(self.root).examples:
            clips.setdefault(_stem(path), []).append(path)
        return clips


def _is_claimed(path: str, item: Item, claimed: dict[str, str], *, by_class: bool) -> bool:
    """Whether another listed clip has led to this file already. If not, this one claims it."""
    other = claimed.setdefault(path, item.path)
    return other != item.path if by_class else _stem(other) != _stem(item.path)


def _stem(path: str) -> str:
    return clip_name(path.rpartition("/")[2])


def _folders_of(path: str) -> Sequence[str]:
    return [_folder_name(name) for name in path.split("/")[:-1]]


def _folder_name(label: str) -> str:
    """Downloaders write the class "playing drums" as playing_drums/."""
    return label.casefold().replace(" ", "_")
