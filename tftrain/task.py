"""What the engine needs to know about a problem: its data, model, losses and score."""

from __future__ import annotations

import abc
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tftrain.errors import InputError
from tftrain.outputs import write_arrays
from tftrain.sampling import Sampler, ShuffledSampler
from tftrain.schedules import Schedule

if TYPE_CHECKING:
    import keras
    from ml_collections import ConfigDict

    from tftrain.loading.batches import TowerLoader

Example = Mapping[str, Any]
Arrays = dict[str, np.ndarray]
Tensors = dict[str, Any]  # Of TensorFlow, which this module does not import.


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

    def describe(self) -> str:
        """For `check`: the layout that was found."""
        return type(self).__name__

    def file_of(self, index: int) -> Path | None:
        """For `check`: the file that the example comes from, to find copies in another split."""
        return None

    def classes_of(self, index: int) -> Sequence[int]:
        """For `check`: the class of each thing that the example holds."""
        return ()

    def inspect(self, index: int) -> Sequence[str]:
        """For `check`: reads all of an example, and returns what is odd about it."""
        self.load(index, np.random.default_rng(index))
        return ()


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

    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        """Named pictures of an evaluation for TensorBoard, each uint8 [height, width, 3]."""
        return {}

    def draw_example(self, example: Example) -> np.ndarray | None:
        """A picture of one loaded training example, for the contact sheet of `check`."""
        return None

    def open_inputs(self, path: Path) -> Split:
        """For `predict`: lists the unlabelled examples in a file or folder."""
        raise InputError(
            f"{type(self).__name__} cannot read unlabelled input. Give it a method "
            "open_inputs(path) that returns a tftrain.Split."
        )

    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        """For `predict`: writes the output file, by default each example's arrays by its name."""
        write_arrays(path, predictions, split)

    def serving_example(self) -> Arrays:
        """For `export`: a batch of the inputs that `serve` takes. By default it needs the data."""
        split = self.open_split("eval")
        rows = [split.load(n % len(split), np.random.default_rng(n)) for n in range(2)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        """For `export`: what the deployed model computes."""
        return self.predict(model, inputs)

    # The engine calls the methods below. They are not part of the public interface.

    def _keys_from_data(self) -> dict[str, Any]:
        """Returns the values of keys that were left to the data, for the run to store."""
        return {}

    def _schedule_for(self, config: ConfigDict, examples: int) -> Schedule:
        """Returns the schedule of a run with this config, which may be a stored one."""
        return Schedule(config, examples)

    def _varying_tower_loader(self, split: Split, schedule: Schedule) -> TowerLoader | None:
        """Returns a loader whose towers change shape from step to step, if the run has one."""
        return None

    def _precise_bn_by_default(self) -> bool:
        """Whether an automatic `bn.precise_batches` estimates the statistics anew."""
        return False
