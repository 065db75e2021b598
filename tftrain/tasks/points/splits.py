"""Labelled point clouds as a split."""

import functools
import types

import numpy as np
from ml_collections import ConfigDict

from tftrain.data.array_cache import ArrayCache
from tftrain.data.labels.listing import LabelledSplit, Listing
from tftrain.geometry import resample
from tftrain.task import Example
from tftrain.tasks.points.decode import checked, read_cloud
from tftrain.tasks.points.layouts import StackedListing


def in_unit_sphere(xyz: np.ndarray) -> np.ndarray:
    xyz = xyz - xyz.mean(0)
    return xyz / max(np.linalg.norm(xyz, axis=1).max(), np.float32(1e-12))


class Clouds(LabelledSplit):
    """Gives "points", float32 [n, 3] in the unit sphere before augmentation, and "label"."""

    def __init__(
        self, listing: Listing, labels: np.ndarray, data: ConfigDict, training: bool = False
    ) -> None:
        super().__init__(listing, labels)
        self._data = types.SimpleNamespace(**data.to_dict())
        self._training = training
        # A mesh is sampled once, to more points than a step draws from it.
        self._read = functools.partial(read_cloud, mesh_points=4 * data.points)
        self._cache = ArrayCache(listing.folder, data.cache_gb, self._read, ("cloud", data.points))

    def load(self, index: int, rng: np.random.Generator) -> Example:
        cloud = resample(self._cloud(index), self._data.points, rng if self._training else None)
        xyz = in_unit_sphere(cloud)
        if self._training:
            xyz = self._augment(xyz, self.name(index), rng)
        return {"points": xyz, "label": self.labels[index]}

    def _cloud(self, index: int) -> np.ndarray:
        name, path = self.name(index), self.path(index)
        if isinstance(self.listing, StackedListing):
            file, _, row = name.rpartition("#")
            return checked(self.listing.stacks[file][int(row)], str(path))
        cached = None if name.lower().endswith(".npy") else self._cache.get(path)
        return self._read(path) if cached is None else cached

    def _augment(self, xyz: np.ndarray, name: str, rng: np.random.Generator) -> np.ndarray:
        data = self._data
        usual = "z" if name.lower().endswith(".off") else "y"
        up = "xyz".index(usual if data.up_axis == "auto" else data.up_axis)
        a, b = (up + 1) % 3, (up + 2) % 3
        turn, zoom, *shift = rng.uniform(-1, 1, 5)
        cos, sin = np.cos(angle := np.radians(turn * data.rotate)), np.sin(angle)
        matrix = np.eye(3)
        matrix[[a, a, b, b], [a, b, a, b]] = cos, sin, -sin, cos
        noise = rng.standard_normal(xyz.shape, np.float32).clip(-5, 5) * data.jitter
        moved = xyz @ (matrix * (1 + zoom * data.zoom)) + np.multiply(shift, data.shift)
        return (moved + noise).astype(np.float32)
