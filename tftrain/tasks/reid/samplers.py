"""Samplers that put images of one identity together in a tower. They too are pure functions."""

import numpy as np

from tftrain.errors import InputError
from tftrain.sampling import ShuffledSampler, Stream, generator


def _members(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


class IdentitySampler:
    """Each tower holds P different identities with K images each, repeated only if need be."""

    def __init__(
        self, labels: np.ndarray, seed: int, batch_size: int, tower_size: int, images: int
    ) -> None:
        self._members = _members(labels)
        self._seed, self._images = seed, images
        self._towers, self._identities = batch_size // tower_size, tower_size // images
        if tower_size % images or not 2 <= self._identities <= len(self._members):
            raise InputError(
                f"train.tower_size ({tower_size}) must be data.images_per_identity ({images}) "
                f"times a number of identities from 2 to {len(self._members)}. Change either."
            )

    def __call__(self, step: int) -> np.ndarray:
        rng = generator(self._seed, Stream.IDENTITIES, step)
        chosen = []
        for _ in range(self._towers):
            for identity in rng.choice(len(self._members), self._identities, replace=False):
                chosen.append(np.resize(rng.permutation(self._members[identity]), self._images))
        return np.concatenate(chosen)


class PairSampler:
    """Rows 2i and 2i + 1 are a pair, and every other pair matches."""

    def __init__(self, labels: np.ndarray, seed: int, batch_size: int, tower_size: int) -> None:
        self._members = _members(labels)
        self._identity = np.unique(labels, return_inverse=True)[1]
        self._seed = seed
        self._anchors = ShuffledSampler(len(labels), batch_size // 2, seed)
        if tower_size % 4 or len(self._members) < 2:
            raise InputError(
                f"The pair sampler needs two identities, and a train.tower_size ({tower_size}) "
                "that is a multiple of 4, so that half of a tower's pairs match."
            )

    def __call__(self, step: int) -> np.ndarray:
        rng = generator(self._seed, Stream.IDENTITIES, step)
        rows = []
        for number, anchor in enumerate(self._anchors(step)):
            identity = self._identity[anchor]
            if number % 2:
                identity = (identity + rng.integers(1, len(self._members))) % len(self._members)
            others = self._members[identity][self._members[identity] != anchor]
            rows += [anchor, rng.choice(others) if len(others) else anchor]
        return np.array(rows)
