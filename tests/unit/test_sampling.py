"""The order of examples, and the random streams that a seed gives."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tftrain.sampling import ShuffledSampler, Stream, generator


@given(size=st.integers(1, 50), batch_size=st.integers(1, 70), seed=st.integers(0, 2**31 - 1))
def test_every_epoch_holds_each_example_once(size, batch_size, seed):
    sampler = ShuffledSampler(size, batch_size, seed)
    # `size` batches make `batch_size` epochs.
    order = np.concatenate([sampler(step) for step in range(size)])
    epochs = order.reshape(batch_size, size)
    assert (np.sort(epochs) == np.arange(size)).all()
    sought = ShuffledSampler(size, batch_size, seed)(size - 1)
    np.testing.assert_array_equal(sought, order[-batch_size:])


def test_epochs_and_seeds_shuffle_differently():
    orders = set()
    for seed in (0, 1):
        sampler = ShuffledSampler(size=50, batch_size=50, seed=seed)
        orders |= {tuple(sampler(0)), tuple(sampler(1))}
    assert len(orders) == 4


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
    }


def test_batches_are_those_of_the_first_release():
    sampler = ShuffledSampler(size=6, batch_size=4, seed=7)
    batches = [sampler(step).tolist() for step in range(3)]
    assert batches == [[3, 0, 2, 1], [4, 5, 4, 1], [0, 3, 2, 5]]
