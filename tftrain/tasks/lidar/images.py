"""Finds the size of each frame's camera image, to which its points are cut."""

import collections
from pathlib import Path

import numpy as np
from PIL import Image

from tftrain.data.labels import folders
from tftrain.errors import InputError, abbreviate
from tftrain.tasks.lidar.kitti import USUAL_IMAGE_SIZE, Calibration, ImageSize

# How far a calibration's centre may be from an image's middle, as a share of each side. KITTI's
# own are within 0.05.
_OFF_CENTRE_WITH_IMAGE = 0.2
_OFF_CENTRE_WITHOUT_IMAGE = 0.08


class CameraImages:
    """The images in image_2/, in any format that Pillow reads. The folder is optional."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._paths = collections.defaultdict(list)
        if folder.is_dir():
            for path in folders.entries(folder):
                self._paths[path.stem].append(path)

    def size_of(self, name: str) -> ImageSize | None:
        """Returns the size of a frame's image, or None if it has none that can be opened."""
        sizes = {}
        for path in self._paths[name]:
            size = _read_size(path)
            if size:
                sizes[path.name] = size
        if f"{name}.png" in sizes:  # KITTI's own form, of which any other is a copy.
            return sizes[f"{name}.png"]
        if len(set(sizes.values())) > 1:
            found = abbreviate(f"{file_name} is {size}" for file_name, size in sizes.items())
            raise InputError(f"In {self._folder}, {found}. Keep the one that fits the calibration.")
        return next(iter(sizes.values()), None)

    def assume_size(self, name: str, calibration: Calibration) -> ImageSize:
        """Returns KITTI's size for a frame with no image, if its calibration fits that."""
        if fits_image(calibration, USUAL_IMAGE_SIZE, _OFF_CENTRE_WITHOUT_IMAGE):
            return USUAL_IMAGE_SIZE
        column, row = calibration.image_centre
        raise InputError(
            f"{self._folder / name}.png: the image is missing or damaged, and KITTI's size of "
            f"{USUAL_IMAGE_SIZE} does not fit P2, whose centre is at {column:.0f}, {row:.0f}. "
            "Points are cut to the image, so add it in any format. A blank one of its size will do."
        )


def fits_image(
    calibration: Calibration, size: ImageSize, off_centre: float = _OFF_CENTRE_WITH_IMAGE
) -> bool:
    """Whether the calibration puts the line of sight near the middle of such an image."""
    return bool((np.abs(calibration.image_centre / size - 0.5) <= off_centre).all())


def _read_size(path: Path) -> ImageSize | None:
    try:
        with Image.open(path) as image:
            return ImageSize(*image.size)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None
