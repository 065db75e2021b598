"""Listed images as a split."""

import types

import cv2
import numpy as np
from ml_collections import ConfigDict

from tftrain.data import transforms
from tftrain.data.images import augment as image_augment
from tftrain.data.images.decode import read_image
from tftrain.data.labels.listing import LabelledSplit, Listing, PixelListing
from tftrain.task import Example

_KEPT_BYTES = 2**28  # Resized images stay in memory if the whole split fits in about this.


class ImageSplit(LabelledSplit):
    def __init__(self, listing: Listing, labels: np.ndarray, data: ConfigDict) -> None:
        super().__init__(listing, labels)
        # With tiny images, a ConfigDict's look-ups would cost as much as the pixels do.
        self.data = types.SimpleNamespace(**data.to_dict())
        self._size = data.resize or data.crop
        self._kept: dict[int, np.ndarray] = {}
        self._keeps = len(self) * 4 * self._size[0] * self._size[-1] <= _KEPT_BYTES

    def original(self, index: int) -> np.ndarray:
        if isinstance(self.listing, PixelListing):
            row = int(self.name(index).rpartition("#")[2])
            return cv2.cvtColor(self.listing.pixels[row], cv2.COLOR_GRAY2RGB)
        return read_image(self.path(index))

    def resized(self, index: int) -> np.ndarray:
        image = self._kept.get(index)
        if image is None:
            image = transforms.resize_to(self.original(index), self._size)
            if self._keeps:
                self._kept[index] = image
        return image


class TrainingImages(ImageSplit):
    """Gives "image", uint8 [height, width, 3], "label", and with mixup its own share as "mix"."""

    def __init__(
        self, listing: Listing, labels: np.ndarray, data: ConfigDict, mixup: float = 0
    ) -> None:
        super().__init__(listing, labels, data)
        self._mixup = mixup

    def load(self, index: int, rng: np.random.Generator) -> Example:
        data, window = self.data, transforms.random_window(rng, self.data.flip)
        if data.min_area < 1:
            image = image_augment.random_resized_crop(
                self.original(index), data.crop, data.min_area, rng
            )
        else:
            image = self.resized(index)
        image = window.cut(image, data.crop)
        if data.rotate or data.shear or data.zoom or data.shift:
            image = image_augment.distort(image, data, rng)
        if data.color_jitter:
            image = transforms.jitter_colour(image, data.color_jitter, rng)
        if data.erase and rng.random() < data.erase:
            image = image_augment.erase(image, rng)
        example = {"image": image, "label": self.labels[index]}
        if self._mixup:
            example["mix"] = np.float32(rng.beta(self._mixup, self._mixup))
        return example


class EvaluationImages(ImageSplit):
    """Gives "views", uint8 [crops, height, width, 3], and "label"."""

    def __init__(
        self, listing: Listing, labels: np.ndarray, data: ConfigDict, crops: int = 1
    ) -> None:
        super().__init__(listing, labels, data)
        self._crops = crops

    def load(self, index: int, rng: np.random.Generator) -> Example:
        image = self.resized(index)
        windows = transforms.evaluation_windows(self._crops, image.shape)
        views = np.stack([window.cut(image, self.data.crop) for window in windows])
        return {"views": views, "label": self.labels[index]}
