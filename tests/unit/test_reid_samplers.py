"""The samplers that put images of one identity together in a tower."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tftrain.tasks.reid.samplers import IdentitySampler, PairSampler

IMAGE_COUNTS = st.lists(st.integers(1, 9), min_size=4, max_size=12)  # Of each identity.


def shuffled_labels(image_counts):
    labels = np.repeat(np.arange(len(image_counts)), image_counts)
    return np.random.default_rng(0).permutation(labels)


@given(image_counts=IMAGE_COUNTS, step=st.integers(0, 10**6))
def test_each_tower_has_p_identities_of_k_images(image_counts, step):
    labels = shuffled_labels(image_counts)
    settings = {"seed": 0, "batch_size": 24, "tower_size": 12, "images_per_identity": 3}
    batch = IdentitySampler(labels, **settings)(step)
    assert batch.tolist() == IdentitySampler(labels, **settings)(step).tolist()
    for tower in batch.reshape(2, 4, 3):
        assert len(set(labels[tower[:, 0]])) == 4
        for group in tower:
            (identity,) = set(labels[group])
            assert len(set(group)) == min(3, image_counts[identity])


@given(image_counts=IMAGE_COUNTS, step=st.integers(0, 1000))
def test_every_other_pair_matches(image_counts, step):
    labels = shuffled_labels(image_counts)
    pairs = PairSampler(labels, seed=0, batch_size=16, tower_size=8)(step).reshape(-1, 2)
    assert [labels[anchor] == labels[partner] for anchor, partner in pairs] == [True, False] * 4
    for anchor, partner in pairs:
        assert anchor != partner or image_counts[labels[anchor]] == 1
