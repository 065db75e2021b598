"""Finds what in label and result files would be skipped in training or scoring."""

import collections
from collections.abc import Collection, Sequence

import numpy as np

from tftrain.errors import abbreviate
from tftrain.geometry import SIZE, Z
from tftrain.metrics.kitti import DIFFICULTIES, DONT_CARE, MIN_OVERLAP, Objects, concatenate

# "person" is the tracking benchmark's word for "person_sitting".
_KITTI_TYPES = {*MIN_OVERLAP, "van", "truck", "tram", "misc", "person_sitting", "person"}
_MAX_TYPES_SHOWN = 10
_MAX_EMPTY_PIXELS = 1  # A 2D box that is given as fractions of the image is no higher.
# Where z is a height, nearly all boxes have less than this, in metres. Where it is a depth, few.
_MAX_HEIGHT_AS_DEPTH = 2


class BoxCensus:
    """The boxes of some frames, by whether they are of the wanted classes.

    Attributes:
        wanted: How many boxes each wanted class has.
        left_out: How many boxes each other class has. DontCare marks no box.
    """

    def __init__(self, frames: Sequence[Objects], types: Collection[str]) -> None:
        self._objects = concatenate(frames)
        self._is_wanted = np.isin(self._objects.types, list(types))
        counts = collections.Counter(self._objects.types.tolist())
        self.wanted = collections.Counter({name: counts.pop(name, 0) for name in types})
        counts.pop(DONT_CARE, None)
        self.left_out = counts

    @property
    def unknown(self) -> collections.Counter[str]:
        """The part of `left_out` whose names KITTI does not have."""
        pairs = self.left_out.items()
        return collections.Counter({name: n for name, n in pairs if name not in _KITTI_TYPES})

    def warnings(self, source: object, *, are_scored: bool) -> list[str]:
        """Returns one warning for each kind of box that cannot count."""
        warnings = []
        if self.unknown:
            warnings.append(
                f"{source}: boxes of classes that KITTI does not have are left out: "
                f"{by_class(self.unknown)}. Rename those that are wanted to Car, Pedestrian or "
                "Cyclist."
            )
        boxes = self._objects.boxes[self._is_wanted]
        has_size = (boxes[:, SIZE] > 0).all(1)
        if not has_size.all():
            warnings.append(
                f"{source}: {np.sum(~has_size):,} of {len(boxes):,} 3D boxes have no height, "
                "width or length, as in files for 2D detection, so they can match nothing in 3D."
            )
        if are_scored:
            warnings += self._empty_rectangles(source)
            warnings += _not_ahead(source, boxes[has_size])
        return warnings

    def _empty_rectangles(self, source: object) -> list[str]:
        is_empty = self._objects.pixel_heights[self._is_wanted] <= _MAX_EMPTY_PIXELS
        if not is_empty.any():
            return []
        effect = "so every AP is 0" if is_empty.all() else "so those do not count"
        return [
            f"{source}: {is_empty.sum():,} of {len(is_empty):,} 2D boxes are empty. KITTI's score "
            f"ignores a box under {DIFFICULTIES['hard'].min_height} pixels high, also in 3D, "
            f"{effect}. Fill in left, top, right and bottom, in pixels."
        ]


def by_class(counts: collections.Counter[str]) -> str:
    """Returns text such as "van 34, truck 7", with the commonest first."""
    pairs = (f"{name} {count:,}" for name, count in counts.most_common())
    return abbreviate(pairs, _MAX_TYPES_SHOWN)


def _not_ahead(source: object, boxes: np.ndarray) -> list[str]:
    count = np.sum(boxes[:, Z] < _MAX_HEIGHT_AS_DEPTH)
    # Labels all round the sensor have half of their boxes behind the camera.
    if count <= 0.75 * len(boxes):
        return []
    return [
        f"{source}: {count:,} of {len(boxes):,} boxes are not ahead of the camera, so they may be "
        "in the lidar's frame. Give x y z in the camera's: x right, y down and z forward."
    ]
