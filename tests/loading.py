"""Loaders and pipelines for tests that need no TensorFlow."""

import contextlib
import types

import numpy as np

from tests.configs import make_config
from tftrain import Split, UnreadableError
from tftrain.loading.batches import SeededTowers, TowerLoader
from tftrain.loading.loaders import Loaders
from tftrain.loading.sequences import EvaluationBatches, Passes, first_readable, training_pipeline

SEED = 7


class Pixels(Split):
    """Examples with a large array, which is no contiguous one, and with small ones."""

    def __init__(self, size=22, width=5000, broken=()):
        self.size = size
        self.width = width
        self.broken = broken

    def __len__(self):
        return self.size

    def load(self, index, rng):
        if index in self.broken:
            raise UnreadableError(f"{index} is broken")
        return {
            "pixels": np.frombuffer(rng.bytes(self.width), np.uint8)[::-1],
            "depth": rng.random((25, 41), np.float32),
            "label": index,
            "name": "x" * (index + 1),
        }


def make_loaders(split, *, kind="CPU", devices=1, for_training=True, **keys):
    data = make_config("image/small", **keys).data
    described = types.SimpleNamespace(kind=kind, count=devices)
    return Loaders(split, data, described, for_training=for_training)


def make_towers(split, towers=4, size=2):
    return SeededTowers(TowerLoader(split, SEED, towers * size, size), SEED, random_layers=1)


@contextlib.contextmanager
def training(towers, first_step=0, own_towers=None, **keys):
    """Yields the pipeline of some towers of each step, by default all."""
    template = towers(0, 0).arrays
    own_towers = own_towers or range(towers.loader.towers)
    with contextlib.closing(make_loaders(towers.loader.split, **keys)) as loaders:
        pipeline = training_pipeline(towers, template, loaders, first_step, own_towers)
        with contextlib.closing(pipeline):
            yield pipeline


def evaluation(split, size, **keys):
    """Returns a context that yields passes over a split."""
    batches = EvaluationBatches(split, SEED, size)
    template = first_readable(batches)
    passes = Passes(batches, range(batches.count), template, make_loaders(split, **keys))
    return contextlib.closing(passes)
