"""The order of examples, and the random streams that a seed gives."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tftrain.sampling import BalancedSampler, ShuffledSampler, Stream, generator


@given(st.integers(1, 200), st.integers(1, 70), st.integers(0, 2**31 - 1), st.integers(0, 5))
def test_every_epoch_holds_each_example_once(size, batch_size, seed, block):
    sampler = ShuffledSampler(size, batch_size, seed, block)
    # `size` batches make `batch_size` epochs.
    order = np.concatenate([sampler(step) for step in range(size)])
    epochs = order.reshape(batch_size, size)
    assert (np.sort(epochs) == np.arange(size)).all()
    sought = ShuffledSampler(size, batch_size, seed, block)(size - 1)
    np.testing.assert_array_equal(sought, order[-batch_size:])


def test_epochs_and_seeds_shuffle_differently():
    orders = set()
    for seed in (0, 1):
        sampler = ShuffledSampler(size=50, batch_size=50, seed=seed)
        orders |= {tuple(sampler(0)), tuple(sampler(1))}
    assert len(orders) == 4


def test_shuffling_by_blocks_keeps_few_in_use_and_mixes_those():
    sampler = ShuffledSampler(size=6400, batch_size=640, seed=0, block=10)
    blocks = [sampler(step) // 10 for step in range(11)]
    assert [len(set(window)) for window in blocks] == [64] * 11
    assert np.mean(np.diff(blocks[0]) == 0) < 0.05
    assert np.ptp(blocks[0]) > 500
    assert set(blocks[10]) != set(blocks[0])  # The next epoch has other windows.


# The values below come from the first release. If one changes, so does every stored run.


def test_each_stream_draws_what_the_first_release_drew():
    draws = {stream.name: generator(7, stream, 3).integers(10**6) for stream in Stream}
    assert draws == {
        "ORDER": 594961,
        "AUGMENT": 298365,
        "STAND_IN": 23875,
        "LAYERS": 939397,
        "EVALUATE": 640170,
        "HOLD_OUT": 125211,
        "IDENTITIES": 699561,
        "GALLERY": 183059,
        # The first release did not have these.
        "EVALUATION_LAYERS": 178697,
        "WITHIN_CLASS": 224937,
        "VIEWS": 558596,
    }


def test_batches_are_those_of_the_first_release():
    sampler = ShuffledSampler(size=6, batch_size=4, seed=7)
    batches = [sampler(step).tolist() for step in range(3)]
    assert batches == [[3, 0, 2, 1], [4, 5, 4, 1], [0, 3, 2, 5]]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40), st.integers(1, 9), st.integers(0, 99))
def test_a_balanced_order_has_each_class_once_a_round_and_goes_through_each(labels, size, seed):
    labels = np.array(labels)
    classes = np.unique(labels)
    sampler = BalancedSampler(labels, size, seed)
    steps = len(labels) * len(classes)
    order = np.concatenate([sampler(step) for step in range(steps)])
    assert (np.sort(labels[order].reshape(-1, len(classes))) == classes).all()
    for label in classes:
        members = np.flatnonzero(labels == label)
        assert sorted(order[labels[order] == label][: len(members)]) == members.tolist()
    np.testing.assert_array_equal(BalancedSampler(labels, size, seed)(steps - 1), order[-size:])
