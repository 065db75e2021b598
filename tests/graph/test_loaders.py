import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import toy
from tests.configs import make_config
from tftrain import InputError
from tftrain.loading.batches import TowerLoader, load_padded
from tftrain.sampling import ShuffledSampler


def points(**keys):
    return toy.Points(make_config(**keys).data, training=True)


@given(st.integers(1, 50), st.integers(1, 70), st.integers(0, 2**31 - 1))
def test_every_epoch_holds_each_example_once(size, batch_size, seed):
    sampler = ShuffledSampler(size, batch_size, seed)
    stream = np.concatenate([sampler(step) for step in range(size)])
    assert (np.sort(stream.reshape(batch_size, size)) == np.arange(size)).all()
    np.testing.assert_array_equal(
        ShuffledSampler(size, batch_size, seed)(size - 1), stream[-batch_size:]
    )


def test_epochs_and_seeds_shuffle_differently():
    orders = [ShuffledSampler(50, 50, seed)(step).tolist() for seed in (0, 1) for step in (0, 1)]
    assert len({tuple(order) for order in orders}) == 4


def test_a_slot_does_not_depend_on_how_the_batch_is_cut():
    whole = TowerLoader(points(), 0, 16, 16)(5, 0).arrays["x"]
    cut = [TowerLoader(points(), 0, 16, 4)(5, tower).arrays["x"] for tower in range(4)]
    np.testing.assert_array_equal(whole, np.concatenate(cut))


def test_an_example_that_comes_twice_is_augmented_twice():
    rows = TowerLoader(points(data__examples=1), 0, 4, 4)(0, 0).arrays["x"]
    assert len(np.unique(rows, axis=0)) == 4


def test_a_passing_read_error_is_retried_with_the_same_random_numbers():
    class Flaky(toy.Points):
        failed = False

        def load(self, index, rng):
            example = super().load(index, rng)
            if not self.failed:
                self.failed = True
                raise OSError("stale file handle")
            return example

    loaded = TowerLoader(Flaky(make_config().data, True), 0, 4, 4)(0, 0)
    assert not loaded.unreadable
    np.testing.assert_array_equal(
        loaded.arrays["x"], TowerLoader(points(), 0, 4, 4)(0, 0).arrays["x"]
    )


def test_training_replaces_an_unreadable_example_and_evaluation_does_not():
    split = points(data__examples=8, data__broken=2)
    first, again = (TowerLoader(split, 0, 8, 8)(0, 0) for _ in range(2))
    assert first.indices == again.indices and 2 not in first.indices
    assert (first.replaced, first.unreadable) == (1, {2: "point2.txt: it is broken"})
    padded = load_padded(split, 0, 4, 0)
    assert (padded.indices, len(padded.arrays["x"]), list(padded.unreadable)) == ([0, 1, 3], 4, [2])


def test_examples_of_two_shapes_are_named():
    class Ragged(toy.Rows):
        def load(self, index, rng):
            return {"x": np.zeros(index + 1)}

    with pytest.raises(InputError, match=r"'x' has shape \(2,\) in example 1"):
        TowerLoader(Ragged([0, 0]), 0, 2, 2)(0, 0)
