"""Samplers that put images of one identity together in a tower.

Like every sampler, each is a pure function from a step to the indices of its batch.
"""

import numpy as np

from tftrain.errors import InputError
from tftrain.metrics.retrieval import rows_by_identity
from tftrain.sampling import ShuffledSampler, Stream, generator


class IdentitySampler:
    """Fills each tower with P different identities of K images each.

    An image is repeated only if its identity has fewer than K.
    """

    def __init__(
        self,
        labels: np.ndarray,
        seed: int,
        batch_size: int,
        tower_size: int,
        images_per_identity: int,
    ) -> None:
        self._members = list(rows_by_identity(labels).values())
        self._seed = seed
        self._towers = batch_size // tower_size
        self._images_per_identity = images_per_identity
        self._identities_per_tower, remainder = divmod(tower_size, images_per_identity)
        if remainder or not 2 <= self._identities_per_tower <= len(self._members):
            raise InputError(
                f"train.tower_size ({tower_size}) must be data.images_per_identity "
                f"({images_per_identity}) times a number of identities from 2 to "
                f"{len(self._members)}. Change either."
            )

    def __call__(self, step: int) -> np.ndarray:
        """Returns the indices of a step's batch, with those of each identity side by side."""
        rng = generator(self._seed, Stream.IDENTITIES, step)
        groups = []
        for _ in range(self._towers):
            identities = rng.choice(len(self._members), self._identities_per_tower, replace=False)
            for identity in identities:
                shuffled = rng.permutation(self._members[identity])
                groups.append(np.resize(shuffled, self._images_per_identity))  # Cuts or repeats.
        return np.concatenate(groups)


class PairSampler:
    """Makes rows 2i and 2i + 1 a pair, which has one identity if i is even, and else two.

    The first of each pair, the anchor, runs through the shuffled data set.
    """

    def __init__(self, labels: np.ndarray, seed: int, batch_size: int, tower_size: int) -> None:
        self._members = list(rows_by_identity(labels).values())
        _, self._identity_of = np.unique(labels, return_inverse=True)  # Indices of `_members`.
        self._seed = seed
        self._anchors = ShuffledSampler(len(labels), batch_size // 2, seed)
        if tower_size % 4 or len(self._members) < 2:
            raise InputError(
                f"The pair sampler needs two identities, and a train.tower_size ({tower_size}) "
                "that is a multiple of 4, so that half of a tower's pairs match."
            )

    def __call__(self, step: int) -> np.ndarray:
        """Returns the indices of a step's batch. An identity's only image matches with itself."""
        rng = generator(self._seed, Stream.IDENTITIES, step)
        identity_count = len(self._members)
        indices = []
        for pair, anchor in enumerate(self._anchors(step)):
            identity = self._identity_of[anchor]
            if pair % 2:  # Move on to any other identity.
                identity = (identity + rng.integers(1, identity_count)) % identity_count
            members = self._members[identity]
            candidates = members[members != anchor]
            partner = rng.choice(candidates) if len(candidates) else anchor
            indices += [anchor, partner]
        return np.array(indices)
