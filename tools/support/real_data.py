"""Lays out the small real data sets for the tasks. Each function returns a folder for data.root."""

import argparse
import csv
import shutil
import tarfile
from pathlib import Path

import numpy as np

from tftrain.data.videos import frames
from tftrain.tasks.image.idx import read_idx

_IDENTITIES = 150
_CLOUDS = {"train": 10_000, "test": 1000}


def fights(options: argparse.Namespace, folder: Path) -> Path:
    """Surveillance clips in two classes."""
    return Path(options.data, "fights")


def fights_with_boxes(options: argparse.Namespace, folder: Path) -> Path:
    """The same as tables of actions. They have no boxes, so each gets its whole frame as one."""
    folder.mkdir()
    for split in ("train", "val"):
        clips = fights(options, folder).resolve() / split
        (folder / f"{split}_videos").symlink_to(clips)
        with (folder / f"{split}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["video", "label", "first_frame", "last_frame", "x1", "y1", "x2", "y2"])
            for clip in sorted(clips.glob("*/*")):
                (frame,) = frames.read_frames(clip, [0], lambda frame: frame, square_pixels=False)
                height, width = frame.shape[:2]
                name = f"{split}_videos/{clip.relative_to(clips)}"
                last = frames.count_frames(clip) - 1
                table.writerow([name, clip.parent.name, 0, last, 0, 0, width, height])
    return folder


def caltech(options: argparse.Namespace, folder: Path) -> Path:
    """Photographs in 102 classes."""
    with tarfile.open(options.data / "caltech101.tar") as archive:
        archive.extractall(folder, filter="data")
    return next(folder.iterdir())


def caltech_20(options: argparse.Namespace, folder: Path) -> Path:
    """Its first classes, as many as PASCAL VOC has."""
    root = caltech(options, folder)
    for split in root.iterdir():
        for class_folder in sorted(split.iterdir())[20:]:
            shutil.rmtree(class_folder)
    return root


def kitti(options: argparse.Namespace, folder: Path) -> Path:
    """Lidar scans with cars."""
    return Path(options.data, "kitti")


def market(options: argparse.Namespace, folder: Path) -> Path:
    """Some of Market-1501's training people. A short run would see each of all too seldom."""
    images = sorted(options.market.resolve().glob("bounding_box_train/*.jpg"))
    identities = sorted({image.name.partition("_")[0] for image in images})[:_IDENTITIES]
    (folder / "bounding_box_train").mkdir(parents=True)
    for image in images:
        if image.name.partition("_")[0] in identities:
            (folder / "bounding_box_train" / image.name).symlink_to(image)
    return folder


def fashion_clouds(options: argparse.Namespace, folder: Path) -> Path:
    """Some of Fashion-MNIST as point clouds."""
    write_fashion_clouds(options.fashion, folder, _CLOUDS, np.random.default_rng(0))
    return folder


def write_fashion_clouds(
    source: Path, output: Path, limits: dict[str, int], rng: np.random.Generator | None = None
) -> None:
    """Writes OUTPUT/SPLIT/CLASS/NUMBER.npy. With `rng`, each cloud's points are in random order."""
    for split, stem in (("train", "train"), ("test", "t10k")):
        images = read_idx(source / f"{stem}-images-idx3-ubyte.gz", 3)[: limits.get(split)]
        labels = read_idx(source / f"{stem}-labels-idx1-ubyte.gz", 1)[: limits.get(split)]
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            rows, columns = np.nonzero(image)
            cloud = np.column_stack([columns / 27, 1 - rows / 27, image[rows, columns] / 255])
            if rng:
                rng.shuffle(cloud)
            folder = output / split / str(label)
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{number:05d}.npy", cloud.astype(np.float32))
