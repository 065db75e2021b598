"""Finds the splits of an image data set: in the shared layouts, in IDX files or in PASCAL VOC."""

import functools
from pathlib import Path

from typing_extensions import override

from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.images.listing import IMAGES
from tftrain.data.labels import folders
from tftrain.data.labels.listing import Item, PixelListing
from tftrain.data.labels.multi_label_layout import MultiLabelLayout
from tftrain.data.labels.readings import Reading
from tftrain.errors import InputError
from tftrain.tasks.image.idx import read_idx
from tftrain.tasks.image.voc import VOC_LISTS, read_voc, usual_voc_split

_IDX_IMAGES = "images?idx3?ubyte*"  # Copies of MNIST differ in their separators, and in .gz.


class ImageLayout(MultiLabelLayout):
    """Adds IDX files and PASCAL VOC to the shared layouts."""

    suffixes = IMAGE_SUFFIXES
    media = IMAGES
    own_layouts = ("voc", "idx")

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
