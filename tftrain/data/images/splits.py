"""Listed images as a split."""

import contextlib
from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.data import fetching, transforms
from tftrain.data.images import augment
from tftrain.data.images.decode import read_image
from tftrain.data.images.value_range import ValueReport
from tftrain.data.labels.listing import Listing, PixelListing
from tftrain.data.labels.splits import LabelledSplit
from tftrain.data.mixing import Mixing
from tftrain.data.rand_augment import rand_augment
from tftrain.data.settings import plain_settings
from tftrain.data.training_pixels import TrainingPixels
from tftrain.task import Arrays, Example

_MEMORY_BYTES = 2**28  # Resized images stay in memory if the whole split fits in about this.
_BYTES_PER_PIXEL = 4  # Three channels, and a third more for an image that is not square.


class ImageSplit(LabelledSplit):
    """Reads and resizes the images of a listing, and keeps those of a small split in memory."""

    def __init__(self, listing: Listing, labels: np.ndarray, data: ConfigDict) -> None:
        super().__init__(listing, labels)
        self.data = plain_settings(data)
        self._size = data.resize or data.crop
        height, width = transforms.sides(self._size)
        self._fits_in_memory = len(self) * height * width * _BYTES_PER_PIXEL <= _MEMORY_BYTES
        self._in_memory: dict[int, np.ndarray] = {}
        self._values = ValueReport()
        self._mostly_waits = listing.asks_for_each()

    @override
    def inspect(self, index: int) -> Sequence[str]:
        self._values.start_counting()
        self._in_memory.pop(index, None)  # Or the report would not hear of it.
        return super().inspect(index)

    @override
    def _summary_for_check(self) -> Sequence[str]:
        return [*super()._summary_for_check(), *self._values.summary()]

    @override
    def _fetching(self, indices: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        if isinstance(self.listing, PixelListing):
            return contextlib.nullcontext()
        wanted = self.listing.to_fetch(index for index in indices if index not in self._in_memory)
        return fetching.ahead(self, wanted, lambda index: self.listing.file(index).read_bytes())

    def original(self, index: int) -> np.ndarray:
        """Returns an image at its own size, as uint8 [height, width, 3]."""
        if isinstance(self.listing, PixelListing):
            image = cv2.cvtColor(self.listing.pixels[self.listing.row(index)], cv2.COLOR_GRAY2RGB)
        else:
            file = self.listing.file(index)
            source = fetching.take(self, index) or file
            image = read_image(source, str(file), self._values.add_misfit)
        self._values.add_pixels(image)
        return image

    def resized(self, index: int) -> np.ndarray:
        """Returns an image at `data.resize`. The array may be shared, so do not write to it."""
        image = self._in_memory.get(index)
        if image is None:
            image = transforms.resize_to(self.original(index), self._size, self.data.interpolation)
            if self._fits_in_memory:
                self._in_memory[index] = image
        return image


class TrainingImages(ImageSplit, TrainingPixels):
    """Gives "image", uint8 [height, width, 3]."""

    entry = "image"

    @override
    def pixels(self, index: int, rng: np.random.Generator | None) -> np.ndarray:
        data = self.data
        if rng is None:
            return transforms.Window().cut(self.resized(index), data.crop)
        window = transforms.random_window(rng, may_flip=data.flip)
        if data.min_area < 1:
            image = augment.random_resized_crop(self.original(index), data, rng)
        else:
            image = self.resized(index)
        image = window.cut(image, data.crop)
        if data.rotate or data.shear or data.zoom or data.shift:
            image = augment.distort(image, data, rng)
        if data.color_jitter:
            image = transforms.jitter_colour(image, data.color_jitter, rng)
        if data.rand_augment:
            image = rand_augment(image, data.rand_augment, data.rand_magnitude, rng)
        if data.erase and rng.random() < data.erase:
            image = augment.erase(image, rng)
        return image

    @override
    def _load_at_once(
        self, indices: Sequence[int], rngs: Iterable[np.random.Generator]
    ) -> Arrays | None:
        listing = self.listing
        if not isinstance(listing, PixelListing) or not self._at_most_flips(listing.pixels[0]):
            return None
        grey = listing.pixels[[listing.row(index) for index in indices]]
        if self.data.flip:
            flips = [transforms.random_window(rng, may_flip=True).flip for rng in rngs]
            grey[flips] = grey[flips, :, ::-1]
        return {"image": np.stack([grey] * 3, axis=-1), "label": self.labels[indices]}

    def _at_most_flips(self, original: np.ndarray) -> bool:
        """Whether `load` would give an image of this size as it is, or else its mirror image."""
        if type(self) is not TrainingImages:  # A subclass may do more.
            return False
        data = self.data
        keeps_size = transforms.sides(self._size) == transforms.sides(data.crop) == original.shape
        distorts = data.rotate or data.shear or data.zoom or data.shift or data.min_area < 1
        alters = data.color_jitter or data.rand_augment or data.erase or data.views
        return keeps_size and not distorts and not alters and self.mixing == Mixing()


class EvaluationImages(ImageSplit):
    """Gives "views", uint8 [crops, height, width, 3], and "label"."""

    def __init__(
        self, listing: Listing, labels: np.ndarray, data: ConfigDict, crops: int = 1
    ) -> None:
        super().__init__(listing, labels, data)
        self._crops = crops

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        image = self.resized(index)
        windows = transforms.evaluation_windows(self._crops, image.shape)
        views = np.stack([window.cut(image, self.data.crop) for window in windows])
        return {"views": views, "label": self.labels[index]}
