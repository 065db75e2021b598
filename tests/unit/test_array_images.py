"""Images that are rows of an array load a tower at once, to the same values as one by one."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.configs import make_config
from tftrain.data.images.splits import TrainingImages
from tftrain.data.labels.listing import Item, PixelListing
from tftrain.data.mixing import Mixing
from tftrain.loading.batches import TowerLoader
from tftrain.sampling import Stream, generator

SEED = 3
STEP = 1


@pytest.mark.parametrize(
    ("keys", "is_at_once"),
    [
        ({"flip": False}, True),
        ({"flip": True}, True),
        ({"crop": 10}, False),
        ({"resize": 14}, False),
        ({"mixing": Mixing(mixup=1)}, False),
        *(({name: 0.5}, False) for name in ("rotate", "shear", "zoom", "shift", "min_area")),
        *(({name: 0.5}, False) for name in ("color_jitter", "erase")),
        *(({name: 2}, False) for name in ("rand_augment", "views")),
    ],
    ids=str,
)
def test_a_tower_is_what_each_example_would_be(keys, is_at_once):
    keys = {"crop": 12} | keys
    mixing = keys.pop("mixing", Mixing())
    config = make_config("image/small", **{f"data__{name}": value for name, value in keys.items()})
    pixels = np.random.default_rng(0).integers(0, 256, (20, 12, 12), np.uint8)
    items = [Item(f"images#{row}", "cat") for row in range(19, 3, -1)]
    listing = PixelListing(Path(), Path(), items, pixels=pixels)
    split = TrainingImages(listing, np.arange(len(items)), config.data)
    split.mixing = mixing

    with mock.patch.object(split, "load", wraps=split.load) as load:
        tower = TowerLoader(split, SEED, batch_size=16, tower_size=8)(STEP, 1)
    assert load.called != is_at_once
    for row, index in enumerate(tower.indices):
        example = split.load(index, generator(SEED, Stream.AUGMENT, STEP, 8 + row))
        assert example.keys() == tower.arrays.keys()
        for name, value in example.items():
            np.testing.assert_array_equal(tower.arrays[name][row], value, strict=True)
