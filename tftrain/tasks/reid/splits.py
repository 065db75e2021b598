"""The splits of re-identification: identities to train on, and queries with their gallery."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.images.splits import EvaluationImages, TrainingImages
from tftrain.data.labels.listing import Listing
from tftrain.data.packed import MediaFile
from tftrain.data.shards.layout import SHARDS
from tftrain.errors import InputError, abbreviate
from tftrain.metrics.retrieval import has_match
from tftrain.sampling import Sampler, Stream, generator
from tftrain.tasks.reid.layouts import ReidLayout
from tftrain.tasks.reid.samplers import IdentitySampler, PairSampler

_VEHICLE_ID_TRIALS = 10
_CAMERA_IN_PATH = re.compile(r"(^|[/_ -])(cam(era)?[ _-]?(\d|[a-z]\b)|c\d)", re.IGNORECASE)


class IdentityImages(TrainingImages):
    """Training images, labelled by identity.

    The files are listed once for each of `data.turns` rotations, and each rotation of an identity
    is another identity: rotation r of class c has the label r * len(classes) + c.
    """

    def __init__(
        self, listing: Listing, classes: Sequence[str], data: ConfigDict, sampler_name: str
    ) -> None:
        self._file_count = len(listing.items)
        self._sampler_name = sampler_name
        upright_labels = listing.labels(classes)
        labels = [upright_labels + rotation * len(classes) for rotation in range(data.turns)]
        repeated = listing.only(list(range(self._file_count)) * data.turns)
        super().__init__(repeated, np.concatenate(labels), data)

    @override
    def pixels(self, index: int, rng: np.random.Generator | None) -> np.ndarray:
        rotation, file_index = divmod(index, self._file_count)
        right_angles = rotation * 4 // self.data.turns
        return np.rot90(super().pixels(file_index, rng), right_angles)

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        """Counts each file once, and not again for each rotation."""
        return super().classes_of(index) if index < self._file_count else ()

    @override
    def inspect(self, index: int) -> Sequence[str]:
        """Inspects each file once. Its rotations need only be found as readable as it is."""
        if index < self._file_count:
            return super().inspect(index)
        self.resized(index % self._file_count)
        return ()

    @override
    def _fetching(self, indices: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        return super()._fetching([index % self._file_count for index in indices])

    @override
    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        if self._sampler_name == "pair":
            return PairSampler(self.labels, seed, batch_size, tower_size)
        if self._sampler_name == "pk":
            images_per_identity = self.data.images_per_identity
            return IdentitySampler(self.labels, seed, batch_size, tower_size, images_per_identity)
        return super().sampler(seed, batch_size, tower_size)


class Trial(NamedTuple):
    """One search. Its masks over a split say which images are queries, and which the gallery."""

    queries: np.ndarray
    gallery: np.ndarray


class RetrievalSplit(EvaluationImages):
    """The queries, if the data set has any, and then the gallery.

    Attributes:
        cameras: A number for each image. A query's matches with its own number do not count.
        trials: The searches whose scores are averaged. Only VehicleID has more than one.
    """

    def __init__(self, layout: ReidLayout, config: ConfigDict) -> None:
        gallery = layout.listing("eval")
        queries = layout.queries()
        listing = _concatenate(queries, gallery) if queries else gallery
        super().__init__(listing, listing.labels(listing.classes()), config.data)

        # Where cameras are unknown or not to count, each picture is its own "camera". That still
        # keeps a query from finding itself, or its copy of the same name in the gallery.
        by_camera = not config.eval.same_camera and all(item.camera for item in listing.items)
        self._by_camera = by_camera
        self._junk_count = layout.junk_count(gallery)
        if queries and queries.source != gallery.source:
            self._junk_count += layout.junk_count(queries)
        self._sources = gallery.describe()
        if queries:
            self._sources = f"{queries.describe()} as queries, and {self._sources} as the gallery"
        if not by_camera and not config.eval.same_camera:
            _warn_of_unused_cameras(listing)
        if by_camera:
            cameras = [item.camera for item in listing.items]
        elif queries and queries.layout != SHARDS:
            cameras = [item.path.rpartition("/")[2] for item in listing.items]
        else:
            cameras = [item.path for item in listing.items]
        _, self.cameras = np.unique(cameras, return_inverse=True)

        if queries:
            is_query = np.arange(len(self)) < len(queries.items)
            self.trials = [Trial(queries=is_query, gallery=~is_query)]
        elif gallery.layout == "vehicle_id":
            seed = config.data.split_seed
            self.trials = [self._draw_trial(seed, number) for number in range(_VEHICLE_ID_TRIALS)]
        else:
            all_images = np.ones(len(self), bool)
            self.trials = [Trial(queries=all_images, gallery=all_images)]
        self._check_matches(by_camera=by_camera)

    @override
    def classes_of(self, index: int) -> Sequence[int]:
        return ()  # Its identities are not the training split's.

    @override
    def describe(self) -> str:
        return self._sources

    @override
    def _summary_for_check(self) -> Sequence[str]:
        queries, gallery = self.trials[0]
        asked = np.unique(self.labels[queries])
        distractors = gallery & ~np.isin(self.labels, asked)
        matched = has_match(self.labels, self.cameras, queries, gallery)
        if self._by_camera:
            cameras = f"{self.cameras.max() + 1:,}; matches from a query's own do not count"
        else:
            cameras = "not used, so matches from a query's own count too"
        return [
            *super()._summary_for_check(),
            f"queries: {queries.sum():,} images of {len(asked):,} identities, of which "
            f"{matched.sum():,} have a match, with {self._matches_per_query():.3g} per query",
            f"gallery: {gallery.sum():,} images of {len(set(self.labels[gallery])):,} identities",
            f"distractors: {distractors.sum():,} of the gallery, of identities that no query has",
            f"junk: {self._junk_count:,} images of identity -1, which are dropped",
            f"cameras: {cameras}",
        ]

    def _matches_per_query(self) -> float:
        """Returns the mean number of gallery images that count as a query's match."""
        queries, gallery = self.trials[0]
        by_identity = collections.Counter(self.labels[gallery])
        by_both = collections.Counter(zip(self.labels[gallery], self.cameras[gallery], strict=True))
        asked = zip(self.labels[queries], self.cameras[queries], strict=True)
        matches = sum(by_identity[label] - by_both[label, camera] for label, camera in asked)
        return matches / max(queries.sum(), 1)

    def _draw_trial(self, seed: int, number: int) -> Trial:
        """VehicleID's protocol: the gallery is one image of each identity, and the rest query."""
        order = generator(seed, Stream.GALLERY, number).permutation(len(self))
        _, first_of_each = np.unique(self.labels[order], return_index=True)
        in_gallery = np.zeros(len(self), bool)
        in_gallery[order[first_of_each]] = True
        return Trial(queries=~in_gallery, gallery=in_gallery)

    def _check_matches(self, *, by_camera: bool) -> None:
        """Refuses a split in which no query can be scored, and warns if some cannot."""
        trial = self.trials[0]
        is_matched = has_match(self.labels, self.cameras, trial.queries, trial.gallery)
        if not is_matched.any():
            if by_camera:
                advice = (
                    "The protocol drops matches from the query's own camera; if the data comes "
                    "from one camera, set eval.same_camera=true."
                )
            else:
                advice = "Each identity needs two images, with one of them in the gallery."
            problem = f"No query of {self.listing.source} has a match in the gallery."
            raise_or_collect(InputError(f"{problem} {advice}"))
        elif not is_matched.all():
            unmatched = np.flatnonzero(trial.queries)[~is_matched]
            names = abbreviate(self.name(index) for index in unmatched)
            log.warning(
                f"{len(unmatched):,} of {len(is_matched):,} queries have no match, and are "
                f"skipped: {names}."
            )


def _warn_of_unused_cameras(listing: Listing) -> None:
    """Warns if the data seems to know its cameras, since scores without them are too high."""
    without = [item.path for item in listing.items if not item.camera]
    if len(without) < len(listing.items):
        problem = f"{len(without):,} of the {len(listing.items):,} evaluation images have no camera"
    elif without and all(_CAMERA_IN_PATH.search(path) for path in without):
        problem = "The evaluation images seem to name their cameras, in a form that is not read"
    else:
        return
    log.warning(
        f"{problem} ({abbreviate(without, limit=2)}), so no cameras are used, and matches from a "
        "query's own camera count. Name the files IDENTITY_cCAMERA..., list them as "
        "path,identity,camera, or accept this with eval.same_camera=true."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _QueriesAndGallery(Listing):
    """Leaves it to each part to find its files, since either may be of shards."""

    queries: Listing
    gallery: Listing

    @override
    def file(self, index: int) -> MediaFile:
        count = len(self.queries.items)
        return self.queries.file(index) if index < count else self.gallery.file(index - count)


def _concatenate(queries: Listing, gallery: Listing) -> Listing:
    """Lists the queries and then the gallery, with paths from the folder that holds both."""
    above = (queries.folder, *queries.folder.parents)
    folder = next((path for path in above if gallery.folder.is_relative_to(path)), None)
    if folder is None:
        raise InputError(
            f"The queries are in {queries.folder} and the gallery is in {gallery.folder}. Put both "
            "in one bucket, or both on a disk."
        )
    items = []
    for listing in (queries, gallery):
        prefix = listing.folder.relative_to(folder)
        for item in listing.items:
            items.append(dataclasses.replace(item, path=(prefix / item.path).as_posix()))
    return _QueriesAndGallery(queries.source, folder, items, queries=queries, gallery=gallery)
