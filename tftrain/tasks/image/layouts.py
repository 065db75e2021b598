"""Finds the splits of an image data set: in the shared layouts, in IDX files or in PASCAL VOC."""

import functools
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.images.listing import IMAGES
from tftrain.data.labels import folders
from tftrain.data.labels.hold_out import stratified
from tftrain.data.labels.layout import Layout
from tftrain.data.labels.listing import Item, Listing, PixelListing, ranks_of
from tftrain.data.labels.readings import Reading
from tftrain.data.labels.tables import Table
from tftrain.errors import InputError
from tftrain.tasks.image.idx import read_idx
from tftrain.tasks.image.multi_label import (
    PRESENT,
    VOC_LISTS,
    MultiLabelListing,
    read_class_columns,
    read_headerless_tags,
    read_tag_column,
    read_voc,
    usual_voc_split,
)

_IDX_IMAGES = "images?idx3?ubyte*"  # Copies of MNIST differ in their separators, and in .gz.


class ImageLayout(Layout):
    """Adds IDX files, PASCAL VOC and tables of several labels per image to the shared layouts.

    Attributes:
        multi_label: Whether to read a table's labels as lists, even if its header does not say so.
    """

    suffixes = IMAGE_SUFFIXES
    media = IMAGES
    own_layouts = ("voc", "idx")

    def __init__(self, root: Path, data: ConfigDict) -> None:
        super().__init__(root, data)
        self.multi_label: bool | None = data.multi_label

    @override
    def read_table(self, table: Table) -> Listing:
        if "label" in table.columns:
            if self.multi_label:
                return read_tag_column(table, table.columns["label"], self.root)
        elif "labels" in table.columns:
            return read_tag_column(table, table.columns["labels"], self.root)
        elif len(table.header) > 2:
            return read_class_columns(table, self.root, multi_label=self.multi_label)
        elif not table.header and self.multi_label:
            return read_headerless_tags(table, self.root)
        return super().read_table(table)

    @override
    def examine(self, listing: Listing) -> None:
        if isinstance(listing, MultiLabelListing) and not (listing.multi_hot == PRESENT).any():
            log.warning(
                f"A split in {listing.source} marks no class as present in any image, so it can be "
                "neither learned from nor scored. If it is a test split without its labels, set "
                "data.train and data.eval."
            )

    @override
    def hold_out(self, whole: Listing, share: float) -> dict[str, np.ndarray]:
        """With several labels, goes by each image's rarest class, so that both sides get it."""
        if not isinstance(whole, MultiLabelListing):
            return super().hold_out(whole, share)
        is_present = whole.multi_hot == PRESENT
        class_sizes = is_present.sum(axis=0)
        rarest = np.where(is_present, class_sizes, np.inf).argmin(axis=1)
        return stratified(ranks_of([str(number) for number in rarest]), share, self.data.split_seed)

    @override
    def own_readings(self, split: str) -> list[Reading]:
        readings = []
        name = self.data[split]
        for voc in folders.find_folders(self.root, lambda folder: (folder / VOC_LISTS).is_dir()):
            # The key may also name a list or a folder of one's own.
            is_voc_name = not name or folders.matching(voc / VOC_LISTS, f"*_{name}.txt")
            if is_voc_name or not (self.root / name).exists():
                read = functools.partial(read_voc, voc, name or usual_voc_split(voc, split))
                readings.append(Reading("voc", voc, read))
        if name and readings:
            return readings
        for path in self._find_idx_images(split):
            readings.append(Reading("idx", path, functools.partial(_read_idx_pair, path)))
        return readings

    def _find_idx_images(self, split: str) -> list[Path]:
        named = self.named_path(split)
        if named:
            return [named] if "idx3" in named.name else []
        stems = ("train",) if split == "train" else ("t10k", "test")
        paths: list[Path] = []
        for folder in folders.find_folders(self.root, _idx_images):
            by_data_set: dict[str, Path] = {}
            for stem in stems:
                # A file and its gzipped copy, or one with other separators, are the same.
                for path in _idx_images(folder, stem):
                    by_data_set.setdefault(path.name.rpartition(stem)[0], path)
            paths += by_data_set.values()
        return paths


def _idx_images(folder: Path, stem: str = "") -> list[Path]:
    return [path for path in folders.matching(folder, f"*{stem}?{_IDX_IMAGES}") if path.is_file()]


def _read_idx_pair(images_path: Path) -> PixelListing:
    """Reads an IDX file of images, and the one of their labels that lies beside it."""
    labels_name = images_path.name.replace("images", "labels").replace("idx3", "idx1")
    labels_path = images_path.with_name(labels_name)
    if not labels_path.is_file():
        raise InputError(f"{images_path} needs its labels beside it, in {labels_name}.")
    pixels = read_idx(images_path, rank=3)
    if not pixels.size:
        raise InputError(f"{images_path} holds no pixels: its shape is {pixels.shape}.")
    labels = read_idx(labels_path, rank=1)
    if len(pixels) != len(labels):
        raise InputError(
            f"{images_path} has {len(pixels)} images, but {labels_path} has {len(labels)} labels."
        )
    stem = images_path.name.removesuffix(".gz")
    items = [Item(f"{stem}#{row}", str(label)) for row, label in enumerate(labels.tolist())]
    return PixelListing(images_path, images_path.parent, items, pixels=pixels)
