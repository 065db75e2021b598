"""The splits of re-identification."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.images.splits import EvaluationImages, TrainingImages
from tftrain.data.labels.listing import Item, Listing
from tftrain.errors import InputError, abbreviate
from tftrain.metrics.retrieval import has_match
from tftrain.sampling import Sampler, Stream, generator
from tftrain.task import Example
from tftrain.tasks.reid.layouts import ReidLayout
from tftrain.tasks.reid.samplers import IdentitySampler, PairSampler

_VEHICLE_ID_DRAWS = 10


class IdentityImages(TrainingImages):
    """With `data.turns`, the list repeats: each turn of an identity counts as another identity."""

    def __init__(
        self, listing: Listing, classes: Sequence[str], data: ConfigDict, sampling: str
    ) -> None:
        self._files, self._sampling = len(listing.items), sampling
        labels = listing.labels(classes) + len(classes) * np.arange(data.turns)[:, None]
        super().__init__(listing.only([*range(self._files)] * data.turns), labels.ravel(), data)

    def load(self, index: int, rng: np.random.Generator) -> Example:
        turn, file = divmod(index, self._files)
        image = np.rot90(super().load(file, rng)["image"], turn * 4 // self.data.turns)
        return {"image": image, "label": self.labels[index]}

    def classes_of(self, index: int) -> Sequence[int]:
        return super().classes_of(index) if index < self._files else ()

    def inspect(self, index: int) -> Sequence[str]:
        return super().inspect(index) if index < self._files else ()

    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        if self._sampling == "pair":
            return PairSampler(self.labels, seed, batch_size, tower_size)
        if self._sampling == "pk":
            images = self.data.images_per_identity
            return IdentitySampler(self.labels, seed, batch_size, tower_size, images)
        return super().sampler(seed, batch_size, tower_size)


class RetrievalSplit(EvaluationImages):
    """The queries, then the gallery. `trials` holds pairs of masks that say which is which."""

    def __init__(self, layout: ReidLayout, config: ConfigDict) -> None:
        gallery, queries = layout.listing("eval"), layout.queries()
        listing = _joined(queries, gallery) if queries else gallery
        super().__init__(listing, listing.labels(listing.classes()), config.data)
        # Where cameras are unknown or not to count, each picture is its own "camera". That still
        # keeps a query from finding itself, or its copy in the gallery.
        pictures = [
            (x.label, x.path.rpartition("/")[2] if queries else x.path) for x in listing.items
        ]
        by_camera = not config.eval.same_camera and all(item.camera for item in listing.items)
        keys = [x.camera for x in listing.items] if by_camera else [str(x) for x in pictures]
        self.cameras = np.unique(keys, return_inverse=True)[1]
        everyone = np.ones(len(self), bool)
        if queries:
            is_query = np.arange(len(self)) < len(queries.items)
            self.trials = [(is_query, ~is_query)]
        elif layout.vehicle_id:
            galleries = [
                self._one_of_each(config.data.split_seed, n) for n in range(_VEHICLE_ID_DRAWS)
            ]
            self.trials = [(~chosen, chosen) for chosen in galleries]
        else:
            self.trials = [(everyone, everyone)]
        self._check_matches(by_camera)

    def classes_of(self, index: int) -> Sequence[int]:
        return ()  # Its identities are not the training split's.

    def _one_of_each(self, seed: int, draw: int) -> np.ndarray:
        order = generator(seed, Stream.GALLERY, draw).permutation(len(self))
        first = order[np.unique(self.labels[order], return_index=True)[1]]
        return np.isin(np.arange(len(self)), first)

    def _check_matches(self, by_camera: bool) -> None:
        queries, gallery = self.trials[0]
        matched = has_match(self.labels, self.cameras, queries, gallery)
        if not matched.any():
            raise_or_collect(
                InputError(
                    f"No query of {self.listing.source} has a match in the gallery. "
                    + (
                        "The protocol drops matches from the query's own camera; if the data comes "
                        "from one camera, set eval.same_camera=true."
                        if by_camera
                        else "Each identity needs two images, with one of them in the gallery."
                    )
                )
            )
        elif not matched.all():
            names = abbreviate(map(self.name, np.flatnonzero(queries)[~matched]))
            log.warning(
                f"{np.sum(~matched):,} of {len(matched):,} queries have no match, and are "
                f"skipped: {names}."
            )


def _joined(queries: Listing, gallery: Listing) -> Listing:
    folder = Path(os.path.commonpath([queries.folder, gallery.folder]))
    items = [
        Item((part.folder.relative_to(folder) / item.path).as_posix(), item.label, item.camera)
        for part in (queries, gallery)
        for item in part.items
    ]
    return Listing(queries.source, folder, items)
