"""Labelled point clouds as a split."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data.array_cache import ArrayCache, data_set_folder
from tftrain.data.labels.listing import Listing
from tftrain.data.labels.splits import LabelledSplit
from tftrain.data.point_clouds import resample
from tftrain.data.settings import plain_settings
from tftrain.errors import abbreviate
from tftrain.task import Example
from tftrain.tasks.points.decode import centred_xyz, read_cloud
from tftrain.tasks.points.layouts import StackedListing

MIN_RADIUS = 1e-12  # Keeps a cloud whose points all coincide from being divided by 0.
_MESH_OVERSAMPLING = 4  # A mesh is sampled once, to more points than a step draws from it.
_MAX_JITTER_DEVIATIONS = 5
_MAX_TILT_DEVIATIONS = 3


class _Survey(NamedTuple):
    """What `check` has found in one cloud."""

    points: int
    finite: int
    has_extent: bool


class Clouds(LabelledSplit):
    """Clouds to classify. An example has "points", float32 [data.points, 3], and "label".

    The points fill the unit sphere. With `training` they are augmented. With several `votes`,
    the example also has "views", float32 [votes, data.points, 3].
    """

    def __init__(
        self,
        listing: Listing,
        labels: np.ndarray,
        data: ConfigDict,
        *,
        training: bool = False,
        votes: int = 1,
    ) -> None:
        super().__init__(listing, labels)
        self._data = plain_settings(data)
        self._training = training
        self._votes = votes
        # The stored config of a user's subclass of the task may lack these two keys.
        self._takes_first = data.get("sampling") == "first"
        self._tilt = np.radians(data.get("tilt", 0.0))
        self._read = functools.partial(read_cloud, mesh_points=_MESH_OVERSAMPLING * data.points)
        self._cache = ArrayCache(
            data_set_folder(data, listing.folder), data.cache_gb, self._read, ("cloud", data.points)
        )
        self._has_warned = False
        self._surveys: dict[int, _Survey] = {}

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        xyz = self._finite_points(self._read_cloud(index), index)
        if self._takes_first:
            xyz = np.resize(xyz, (self._data.points, 3))
        else:
            xyz = resample(xyz, self._data.points, rng if self._training else None)
        xyz = _fit_unit_sphere(xyz)
        if self._training:
            xyz = self._augment(xyz, self._up_axis(index), rng)
        example = {"points": xyz, "label": self.labels[index]}
        if self._votes > 1:
            example["views"] = _rotated_views(xyz, self._up_axis(index), self._votes)
        return example

    @override
    def inspect(self, index: int) -> Sequence[str]:
        cloud = self._read_cloud(index)
        xyz = self._finite_points(cloud, index)
        self._surveys[index] = _Survey(len(cloud), len(xyz), bool(np.ptp(xyz, axis=0).any()))
        return ()

    @override
    def _summary_for_check(self) -> Sequence[str]:
        if not self._surveys:
            return ()
        surveys = sorted(self._surveys.items())
        shapeless = [self.name(index) for index, survey in surveys if not survey.has_extent]
        if shapeless:
            counts = f"In {len(shapeless):,} of {len(surveys):,} clouds"
            log.warning("%s", f"{counts}, all points are at one place: {abbreviate(shapeless)}.")
        points = sum(survey.points for _, survey in surveys)
        finite = np.array([survey.finite for _, survey in surveys])
        wanted = self._data.points
        return [
            f"{finite.sum():,} of {points:,} points are kept. Left out: "
            f"{points - finite.sum():,} NaN or infinite.",
            f"A cloud has {finite.min():,} to {finite.max():,} points, which are resampled to "
            f"{wanted:,}. Clouds with fewer: {np.sum(finite < wanted):,}.",
        ]

    def _finite_points(self, cloud: np.ndarray, index: int) -> np.ndarray:
        """Leaves out NaN and infinite points, and warns of the first cloud that has some."""
        if np.isfinite(cloud).all():
            return cloud
        xyz = cloud[np.isfinite(cloud).all(1)]
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s",
                f"{self.path(index)}: {len(cloud) - len(xyz):,} of its {len(cloud):,} points are "
                "NaN or infinite. Such points are left out of every cloud.",
            )
        return xyz

    def _read_cloud(self, index: int) -> np.ndarray:
        name = self.name(index)
        path = self.path(index)
        if isinstance(self.listing, StackedListing):
            return centred_xyz(self.listing.cloud(name), str(path))
        if name.lower().endswith(".npy"):  # It reads as fast as a copy in the cache would.
            return self._read(path)
        cached = self._cache.get(path)
        return self._read(path) if cached is None else cached

    def _up_axis(self, index: int) -> int:
        axis = self._data.up_axis
        if axis == "auto":
            axis = "z" if self.name(index).lower().endswith(".off") else "y"
        return "xyz".index(axis)

    def _augment(self, xyz: np.ndarray, up_axis: int, rng: np.random.Generator) -> np.ndarray:
        """Rotates, tilts, scales, shifts and jitters a cloud."""
        data = self._data
        angle = np.radians(rng.uniform(-1, 1) * data.rotate)
        scale = 1 + rng.uniform(-1, 1) * data.zoom
        shift = rng.uniform(-1, 1, 3) * data.shift
        noise = rng.standard_normal(xyz.shape, np.float32)
        jitter = noise.clip(-_MAX_JITTER_DEVIATIONS, _MAX_JITTER_DEVIATIONS) * data.jitter
        rotation = _rotation_matrix(up_axis, angle)
        if self._tilt:
            tilts = rng.standard_normal(3).clip(-_MAX_TILT_DEVIATIONS, _MAX_TILT_DEVIATIONS)
            for axis, tilt in enumerate(tilts * self._tilt):
                rotation = rotation @ _rotation_matrix(axis, tilt)
        moved = xyz @ (rotation * scale) + shift
        return (moved + jitter).astype(np.float32)


def _fit_unit_sphere(xyz: np.ndarray) -> np.ndarray:
    """Centres the points on their mean, and scales them so that the farthest is at distance 1."""
    xyz = xyz - xyz.mean(0)
    radius = np.linalg.norm(xyz, axis=1).max()
    return xyz / max(radius, np.float32(MIN_RADIUS))


def _rotated_views(xyz: np.ndarray, up_axis: int, count: int) -> np.ndarray:
    """Returns a cloud in evenly spaced rotations, and the same ones every time.

    Each has the points in another order, so that farthest-point sampling picks other centres.
    """
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    views = [rng.permutation(xyz) @ _rotation_matrix(up_axis, angle) for angle in angles]
    return np.array(views, np.float32)


def _rotation_matrix(axis: int, angle: float) -> np.ndarray:
    """Returns the matrix that rotates row vectors about an axis."""
    first = (axis + 1) % 3
    second = (axis + 2) % 3
    matrix = np.eye(3)
    matrix[first, first] = np.cos(angle)
    matrix[first, second] = np.sin(angle)
    matrix[second, first] = -np.sin(angle)
    matrix[second, second] = np.cos(angle)
    return matrix
