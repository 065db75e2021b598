"""Training towers and evaluation batches: what is in them, and what happens to bad examples."""

import numpy as np
import pytest

from tftrain import InputError, Split, UnreadableError
from tftrain.loading import batches
from tftrain.loading.batches import SEEDS, SeededTowers, TowerLoader, load_padded

SEED = 7


class Draws(Split):
    """Each example is its own index, and the first number of the generator that it was given."""

    def __init__(self, size=100, broken=()):
        self.size = size
        self.broken = broken

    def __len__(self):
        return self.size

    def load(self, index, rng):
        if index in self.broken:
            raise UnreadableError(f"{self.name(index)}: it is broken")
        return {"index": index, "draw": rng.integers(10**6)}


@pytest.fixture(autouse=True)
def instant_retries(monkeypatch):
    monkeypatch.setattr(batches, "_RETRY_SECONDS", 0)


def whole_batch(split, size):
    """Loads the first step as one tower."""
    return TowerLoader(split, SEED, batch_size=size, tower_size=size)(step=0, tower=0)


def as_lists(loaded):
    return {name: array.tolist() for name, array in loaded.arrays.items()}


def test_a_slot_does_not_depend_on_how_the_batch_is_cut():
    whole = TowerLoader(Draws(), SEED, batch_size=16, tower_size=16)(step=5, tower=0)
    loader = TowerLoader(Draws(), SEED, batch_size=16, tower_size=4)
    towers = [loader(step=5, tower=tower) for tower in range(4)]
    for name, array in whole.arrays.items():
        joined = np.concatenate([tower.arrays[name] for tower in towers])
        np.testing.assert_array_equal(joined, array)


def test_an_example_that_comes_twice_is_augmented_twice():
    loaded = whole_batch(Draws(size=1), size=4)
    assert len(set(loaded.arrays["draw"])) == 4


def test_a_passing_read_error_is_retried_with_the_same_random_numbers():
    class Flaky(Draws):
        has_failed = False

        def load(self, index, rng):
            example = super().load(index, rng)
            if not self.has_failed:
                self.has_failed = True
                raise OSError("stale file handle")
            return example

    loaded = whole_batch(Flaky(), size=4)
    assert not loaded.unreadable
    assert as_lists(loaded) == as_lists(whole_batch(Draws(), size=4))


def test_a_lasting_read_error_makes_the_example_unreadable():
    class Gone(Draws):
        def load(self, index, rng):
            raise OSError("no such file")

    loaded = load_padded(Gone(size=1), SEED, size=4, number=0)
    assert loaded.unreadable == {0: "example 0: no such file"}
    assert loaded.arrays == {}


def test_training_replaces_an_unreadable_example():
    loaded = whole_batch(Draws(size=8, broken=[2]), size=8)
    assert len(loaded.indices) == 8
    assert 2 not in loaded.indices
    assert loaded.indices == loaded.arrays["index"].tolist()
    assert loaded.replaced == 1
    assert loaded.unreadable == {2: "example 2: it is broken"}


def test_training_gives_up_when_no_stand_in_can_be_read():
    with pytest.raises(InputError, match=r"50 training examples in a row.*it is broken"):
        whole_batch(Draws(size=2, broken=[0, 1]), size=2)


def test_evaluation_leaves_an_unreadable_example_out_and_pads_with_a_real_one():
    loaded = load_padded(Draws(broken=[6]), SEED, size=4, number=1)
    assert loaded.indices == [4, 5, 7]
    assert loaded.arrays["index"].tolist() == [4, 5, 7, 4]
    assert list(loaded.unreadable) == [6]


def test_examples_of_two_shapes_are_named():
    class Ragged(Draws):
        def load(self, index, rng):
            return {"x": np.zeros(index + 1)}

    with pytest.raises(InputError, match=r"'x' has shape \(2,\) in example 1 and \(1,\) in ex"):
        load_padded(Ragged(), SEED, size=2, number=0)


# The values below come from the first release. If one changes, so does every stored run.


def test_a_tower_is_that_of_the_first_release():
    loader = TowerLoader(Draws(), SEED, batch_size=4, tower_size=2)
    loaded = SeededTowers(loader, SEED, random_layers=1)(step=3, tower=1)
    assert as_lists(loaded) == {
        "index": [57, 55],
        "draw": [711541, 722821],
        SEEDS: [[207604442, 338093274]],
    }


def test_a_stand_in_is_that_of_the_first_release():
    loader = TowerLoader(Draws(broken=[57]), SEED, batch_size=4, tower_size=2)
    assert as_lists(loader(step=3, tower=1)) == {"index": [17, 55], "draw": [711541, 722821]}


def test_an_evaluation_batch_is_that_of_the_first_release():
    loaded = load_padded(Draws(), SEED, size=2, number=3)
    assert as_lists(loaded) == {"index": [6, 7], "draw": [557988, 192225]}
