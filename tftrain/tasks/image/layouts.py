"""IDX files, PASCAL VOC and tables of several labels per image, besides the shared layouts."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.data.faults import raise_or_collect
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.labels import folders
from tftrain.data.labels.label_files import clean_labels, locate
from tftrain.data.labels.layout import Layout, stratified
from tftrain.data.labels.listing import Item, Listing, PixelListing, class_numbers, in_order
from tftrain.data.labels.tables import Table
from tftrain.data.labels.text import bad_line, read_lines
from tftrain.errors import InputError
from tftrain.tasks.image.idx import read_idx

IGNORED = -1
_MARKS = {"1": 1, "0": 0, "-1": IGNORED, "true": 1, "false": 0}
_VOC_MARKS = {"1": 1, "-1": 0, "0": IGNORED}  # Its 0 is a difficult case.


@dataclasses.dataclass(frozen=True)
class MarkedListing(Listing):
    """Per image and named class, 1 for present, 0 for absent, or `IGNORED`."""

    marks: np.ndarray = dataclasses.field(kw_only=True)

    def only(self, indices: Iterable[int]) -> "MarkedListing":
        rows = list(indices)
        return dataclasses.replace(
            self, items=[self.items[i] for i in rows], marks=self.marks[rows]
        )

    def labels(self, classes: Sequence[str]) -> np.ndarray:
        numbers = class_numbers(self.named_classes, classes, self.source)
        labels = np.zeros((len(self.items), len(classes)), np.int8)
        labels[:, [numbers[name] for name in self.named_classes]] = self.marks
        return labels


class ImageLayout(Layout):
    suffixes = IMAGE_SUFFIXES

    def __init__(self, root: Path, data: ConfigDict) -> None:
        super().__init__(root, data)
        self.multi_label: bool | None = data.multi_label

    def _find_native_split(self, split: str) -> Listing | None:
        if voc := folders.find_folder(self.root, lambda x: (x / "ImageSets/Main").is_dir()):
            return _read_voc(voc, self.data[split] or _voc_split(voc, split))
        if (images := self._idx_images(split)) is not None:
            return _read_idx_pair(images)
        return super()._find_native_split(split)

    def read_table(self, table: Table) -> Listing:
        if "labels" in table.columns and "label" not in table.columns:
            return self._read_tags(table, table.columns["labels"])
        if self.multi_label and "label" in table.columns:
            return self._read_tags(table, table.columns["label"])
        if table.header and "label" not in table.columns and len(table.header) > 2:
            return self._read_marks(table)
        if self.multi_label and not table.header:
            rows = [(number, [cells[0], ";".join(cells[1:])]) for number, cells in table.rows]
            return self._read_tags(Table(table.path, ["path", "labels"], {"path": 0}, rows), 1)
        return super().read_table(table)

    def hold_out(self, whole: Listing, share: float) -> dict[str, list[int]]:
        if not isinstance(whole, MarkedListing):
            return super().hold_out(whole, share)
        # By each image's rarest class, so that rare classes reach both sides.
        present = whole.marks == 1
        rarest = np.where(present, present.sum(0), np.inf).argmin(1)
        return stratified([str(number) for number in rarest], share, self.data.split_seed)

    def _idx_images(self, split: str) -> Path | None:
        if named := self.named(split):
            return named if "idx3" in named.name else None
        folder = folders.find_folder(self.root, lambda x: any(x.glob("*images?idx3?ubyte*")))
        stems = ("train",) if split == "train" else ("t10k", "test")
        paths = (
            (sorted(folder.glob(f"*{stem}?images?idx3?ubyte*")) for stem in stems) if folder else ()
        )
        return next((path for group in paths for path in group if path.is_file()), None)

    def _read_tags(self, table: Table, column: int) -> MarkedListing:
        """One cell lists an image's classes. Without ; | or , anywhere, spaces part them."""
        cells = [row[column] if column < len(row) else "" for _, row in table.rows]
        between = r"\s*[;|,]\s*" if any(re.search("[;|,]", cell) for cell in cells) else r"\s+"
        tags = [list(filter(None, re.split(between, cell))) for cell in cells]
        names = clean_labels((tag for row in tags for tag in row), table.path)
        places = {name: place for place, name in enumerate(in_order(names.values()))}
        marks = np.zeros((len(tags), len(places)), np.int8)
        for row, own in enumerate(tags):
            marks[row, [places[names[tag]] for tag in own]] = 1
        return self._marked(table, list(places), marks)

    def _read_marks(self, table: Table) -> MarkedListing:
        """One column per class."""
        taken = {table.columns.get(role) for role in ("path", "split")}
        places = [place for place in range(len(table.header)) if place not in taken]
        marks = []
        for number, cells in table.rows:
            texts = [cells[place].lower() if place < len(cells) else "" for place in places]
            marks.append([_MARKS.get(re.sub(r"[.,]0+$", "", text)) for text in texts])
            if None in marks[-1]:
                name = table.header[places[marks[-1].index(None)]]
                expected = f"1, 0 or -1 (ignore) under {name!r}, or else a column named label"
                raise_or_collect(bad_line(table.path, number, expected, ", ".join(cells)))
                marks[-1] = [IGNORED] * len(places)
        return self._marked(
            table, [table.header[place] for place in places], np.array(marks, np.int8)
        )

    def _marked(self, table: Table, classes: list[str], marks: np.ndarray) -> MarkedListing:
        rows = [(number, cells[0]) for number, cells in table.cells("path")]
        base, paths = locate(table.path, rows, self.root, self.suffixes)
        items = [Item(path, "") for path in paths]
        kept = np.isin([number for number, _ in table.rows], [number for number, _ in rows])
        return MarkedListing(table.path, base, items, classes, marks=marks[kept])


def _read_idx_pair(images: Path) -> PixelListing:
    partner = images.with_name(images.name.replace("images", "labels").replace("idx3", "idx1"))
    if not partner.is_file():
        raise InputError(f"{images} needs its labels beside it, in {partner.name}.")
    pixels, labels = read_idx(images, 3), read_idx(partner, 1)
    if len(pixels) != len(labels):
        raise InputError(
            f"{images} has {len(pixels)} images, but {partner} has {len(labels)} labels."
        )
    stem = images.name.removesuffix(".gz")
    items = [Item(f"{stem}#{row}", str(label)) for row, label in enumerate(labels.tolist())]
    return PixelListing(images, images.parent, items, pixels=pixels)


def _voc_split(voc: Path, split: str) -> str:
    """VOC 2007 is scored on test; later years publish no test labels."""
    has_test = any(voc.glob("ImageSets/Main/*_test.txt")) and any(
        voc.glob("ImageSets/Main/*_trainval.txt")
    )
    train, evaluate = ("trainval", "test") if has_test else ("train", "val")
    return train if split == "train" else evaluate


def _read_voc(voc: Path, name: str) -> MarkedListing:
    main, ending = voc / "ImageSets/Main", f"_{name}.txt"
    paths = [path for path in folders.entries(main) if path.name.endswith(ending)]
    if not paths:
        raise InputError(
            f"{main} has no CLASS{ending}. Name VOC splits as train, val, trainval or test."
        )
    marks: dict[str, list[int]] = {}
    for column, path in enumerate(paths):
        for number, line in read_lines(path):
            if not (row := re.fullmatch(r"\s*([^\s,;]+)[\s,;]+(-1|0|1)\s*", line)):
                raise_or_collect(bad_line(path, number, "an image's id, then 1, -1 or 0", line))
                continue
            marks.setdefault(row[1], [IGNORED] * len(paths))[column] = _VOC_MARKS[row[2]]
    items = [Item(f"JPEGImages/{image}.jpg", "") for image in marks]
    classes = [path.name.removesuffix(ending) for path in paths]
    return MarkedListing(main, voc, items, classes, marks=np.array(list(marks.values()), np.int8))
