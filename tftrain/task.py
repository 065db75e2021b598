"""What the engine needs to know about a problem: its data, model, losses and score."""

from __future__ import annotations

import abc
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftrain.data.samplers import Sampler, ShuffledSampler

if TYPE_CHECKING:
    import keras
    import tensorflow as tf
    from ml_collections import ConfigDict

    Tensors = dict[str, tf.Tensor]

Example = Mapping[str, Any]
Arrays = dict[str, np.ndarray]


class Split(abc.ABC):
    """A list of examples that can be loaded in any order, from several threads at once."""

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of examples."""

    @abc.abstractmethod
    def load(self, index: int, rng: np.random.Generator) -> Example:
        """Returns one example as named numbers or arrays, of the same shapes for every index.

        All randomness must come from `rng`. Raise `UnreadableError` for a damaged file.
        """

    def name(self, index: int) -> str:
        """Names an example in messages: its path below the data root, so the root may move."""
        return f"example {index}"

    def identity(self, index: int) -> str:
        """Text that changes if the example becomes another one: its name, and its label."""
        return self.name(index)

    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        """Returns the function from a step to the indices of its batch."""
        return ShuffledSampler(len(self), batch_size, seed)


class Task(abc.ABC):
    """A problem to train on. A task never sees a device, a checkpoint or a writer."""

    unit = "examples"  # What the log calls them.

    def __init__(self, config: ConfigDict) -> None:
        self.config = config

    @functools.cached_property
    def classes(self) -> Sequence[str]:
        """The class names. A run stores them, so that its model can be rebuilt without data."""
        return self.find_classes()

    def find_classes(self) -> Sequence[str]:
        """Reads the class names from the training data."""
        return ()

    @abc.abstractmethod
    def open_split(self, name: str) -> Split:
        """Lists the examples of "train" or "eval"."""

    @abc.abstractmethod
    def build_model(self) -> keras.Model:
        """Returns a model whose weights all exist."""

    @abc.abstractmethod
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns named scalar losses and named scalar metrics, each a mean over one tower.

        Call the model with `training=True`.
        """

    @abc.abstractmethod
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        """Returns all that `score` needs, with one row per example of the batch."""

    @abc.abstractmethod
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        """Returns named metrics, the headline one first.

        `predictions` has one row per readable example, in order, and their indices as "index".
        """

    def first_weights(self) -> Arrays:
        """Arrays by variable name that a new run starts from, after `init.weights`."""
        return {}

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Writes what `evaluate --predictions` asks for: by default, the arrays as they are."""
        np.savez(folder / "predictions.npz", allow_pickle=False, **predictions)
