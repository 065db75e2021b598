"""What the engine needs to know about a problem: its data, model, losses and score."""

from __future__ import annotations

import abc
import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from typing_extensions import override

from tftrain.errors import InputError
from tftrain.inquiry import Inquiry
from tftrain.outputs import write_arrays
from tftrain.preprocessing import Preprocessing
from tftrain.sampling import Sampler, ShuffledSampler
from tftrain.schedules import Schedule
from tftrain.symptoms import Symptom

if TYPE_CHECKING:
    import keras
    from ml_collections import ConfigDict

    from tftrain.config.declared_key import Key
    from tftrain.loading.batches import TowerLoader
    from tftrain.metrics.analysis import Analysis

Example = Mapping[str, Any]
Arrays = dict[str, np.ndarray]
Tensors = dict[str, Any]  # Of TensorFlow, which this module does not import.


class Split(abc.ABC):
    """A list of examples that can be loaded in any order, from several threads at once.

    A subclass defines `__len__` and `load`. The other methods have defaults that work.
    """

    # Whether loading needs more threads than cores to keep those busy, as from a store. This is
    # not part of the public interface.
    _mostly_waits = False

    @abc.abstractmethod
    def __len__(self) -> int:
        """Returns the number of examples."""

    @abc.abstractmethod
    def load(self, index: int, rng: np.random.Generator) -> Example:
        """Loads and augments one example.

        Args:
            index: Which example, from 0.
            rng: The source of all randomness. It follows from the seed, the step and the
                example's slot in the batch, which is what makes a run repeatable.

        Returns:
            Named numbers or arrays, with the same names and shapes for every index.

        Raises:
            UnreadableError: If the example's file is damaged. Training then takes another
                example, and evaluation leaves it out.
        """

    def name(self, index: int) -> str:
        """Names an example in messages and outputs. A path should be one below the data root."""
        return f"example {index}"

    def identity(self, index: int) -> str:
        """Returns text that changes if the example does, such as its name and its label.

        A resume is refused if these have changed, so leave out what may: the data root, for one.
        """
        return self.name(index)

    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        """Returns the function from a step, counted from 0, to the indices of its batch.

        That function must give `batch_size` indices, which depend on `seed` and the step alone.
        Each run of `tower_size` of them is one tower. By default every epoch is shuffled anew.
        """
        return ShuffledSampler(len(self), batch_size, seed)

    def describe(self) -> str:
        """Says where the examples come from, for the plan of `train` and for `check`."""
        return type(self).__name__

    def file_of(self, index: int) -> Path | None:
        """Returns the example's file, so that one that is in both splits gets a warning."""
        return None

    def classes_of(self, index: int) -> Sequence[int]:
        """Returns the class number of each thing in the example, for `check` to count."""
        return ()

    def inspect(self, index: int) -> Sequence[str]:
        """Reads all of an example for `check`, and returns a warning for each oddity."""
        self.load(index, np.random.default_rng(index))
        return ()

    def _summary_for_check(self) -> Sequence[str]:
        """Returns lines on what the model would get, once `check` has inspected every example.

        This is not part of the public interface.
        """
        return ()

    def _digest(self) -> str | None:
        """Returns text that stands for all identities, where asking for each would be too slow.

        This is not part of the public interface.
        """
        return None

    def _fetching(self, indices: Sequence[int]) -> contextlib.AbstractContextManager[None]:
        """Returns a block for a thread that is about to load these examples, to ask a store ahead.

        This is not part of the public interface.
        """
        return contextlib.nullcontext()

    def _load_at_once(
        self, indices: Sequence[int], rngs: Iterable[np.random.Generator]
    ) -> Arrays | None:
        """Returns what `load` would for each, stacked, or None if it has no quicker way to that.

        This is not part of the public interface.
        """
        return None


class Scorer(abc.ABC):
    """Scores one evaluation batch by batch, so that its predictions need not fit in memory.

    A subclass defines `add` and `result`, and `Task.start_scoring` makes it. TensorFlow and Keras
    run on the CPU inside it, so it may hold Keras metrics.
    """

    @abc.abstractmethod
    def add(self, predictions: Arrays) -> None:
        """Takes the next batch into account.

        Batches come in the order of the split, and hold each readable example once. They are the
        same on any number of devices and hosts.

        Args:
            predictions: What `Task.predict` returned, without padding and never empty. The entry
                "index" holds each row's index in the split.
        """

    @abc.abstractmethod
    def result(self) -> dict[str, float]:
        """Returns the named metrics of all batches, as `Task.score` does."""

    def draw(self) -> Arrays:
        """Draws for TensorBoard, after `result`, as named pictures of uint8 [height, width, 3]."""
        return {}

    def _analysis(self) -> Analysis | None:
        """Returns a classifier's results by class and by example, after `draw`.

        This is not part of the public interface.
        """
        return None


class Task(abc.ABC):
    """A problem to train on: its data, model, losses and score.

    A subclass defines `open_split`, `build_model`, `losses`, `predict`, and either `score` or
    `start_scoring`. It never sees a device, a checkpoint or a writer.

    Attributes:
        config: The run's config.
        unit: What the log calls the examples, such as "clips".
        config_keys: The keys that the task adds to the config, each with its type and range.
    """

    unit = "examples"
    config_keys: Sequence[Key] = ()

    def __init__(self, config: ConfigDict) -> None:
        kind = type(self)
        if kind.score is Task.score and kind.start_scoring is Task.start_scoring:
            raise _no_score_error(self)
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
        """Lists the examples of the split "train" or "eval", without loading them."""

    @abc.abstractmethod
    def build_model(self) -> keras.Model:
        """Returns a new model whose weights all exist, as after `keras.Input` or a first call."""

    @abc.abstractmethod
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Runs one tower's forward pass. It is traced once, without AutoGraph.

        Args:
            model: What `build_model` returned. Call it with `training=True`.
            batch: The values that `Split.load` gave, stacked to [train.tower_size, ...].

        Returns:
            Two dicts of named scalars, each a mean over the tower: the losses, whose sum is
            minimised, and the metrics, which are only logged.
        """

    @abc.abstractmethod
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        """Runs the model for evaluation. It is traced once, without AutoGraph.

        A layer that draws random numbers here gets other ones in each batch. They follow from the
        seed and the batch's number.

        Returns:
            Named tensors with one row per example of the batch. They are all that `score` gets,
            so pass the labels on.
        """

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        """Scores a whole evaluation. If its rows do not fit in memory, define `start_scoring`.

        Args:
            predictions: What `predict` returned, with one row per readable example, in order.
                The entry "index" holds each row's index in the split.
            split: The evaluation split.

        Returns:
            Named metrics. The first is also recorded as "score", and picks the best checkpoint in
            the direction of `eval.mode`. One named "examples" replaces the record's count.
        """
        raise _no_score_error(self)

    def start_scoring(self, split: Split) -> Scorer:
        """Returns a new scorer for one evaluation.

        The default holds all rows, and passes them to `score` and `draw`. Any other scorer takes
        the place of both. Before training, one may get a single batch, to name its metrics.

        Args:
            split: The evaluation split.
        """
        return WholeSplitScorer(self, split)

    def first_weights(self) -> Arrays:
        """Returns initial values by variable name, which are laid over `init.weights`."""
        return {}

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Writes the files of `evaluate --predictions`. The default is predictions.npz."""
        np.savez(folder / "predictions.npz", allow_pickle=False, **predictions)

    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        """Draws an evaluation for TensorBoard, as named pictures of uint8 [height, width, 3]."""
        return {}

    def draw_example(self, example: Example) -> np.ndarray | None:
        """Draws a training example for `check --contact_sheet`, as uint8 [height, width, 3]."""
        return None

    def open_inputs(self, path: Path) -> Split:
        """Lists the unlabelled examples in the file or folder that `predict --input` names.

        They go to the method `predict`, so they need the entries of an evaluation example. Give
        any label a dummy value.
        """
        raise InputError(
            f"{type(self).__name__} cannot read unlabelled input. Give it a method "
            "open_inputs(path) that returns a tftrain.Split."
        )

    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        """Writes `predict --output`. The default is each example's arrays, as JSON or CSV."""
        write_arrays(path, predictions, split)

    def serving_example(self) -> Arrays:
        """Returns a batch of inputs for `serve`, with which `export` traces and tests it.

        The default is two evaluation examples, and so needs the data.
        """
        split = self.open_split("eval")
        rows = [split.load(row % len(split), np.random.default_rng(row)) for row in range(2)]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        """Computes the outputs of an exported model. The default is the method `predict`.

        An output that only repeats an input, as a label does, is left out of the export.
        """
        return self.predict(model, inputs)

    # The engine uses what follows. It is not part of the public interface.

    _builds_model = True  # If not, `build_model` returns the user's own, and Keras is not seeded.
    _user_may_hold_model = True  # If not, only tftrain ever sees the model's own variables.
    _sums_layer_losses = False  # If so, `losses` includes the regularizers and `add_loss` terms.

    def _store_definition(self, folder: Path) -> None:
        """Writes what it takes to build the model again, if the config is not enough."""
        return

    def _use_definition(self, folder: Path) -> None:
        """Has `build_model` go by what a run's trainer has stored."""
        return

    def _open_objects(self, inputs: object) -> Split:
        """Returns the split of what `api.predict` was given in place of a path."""
        if not isinstance(inputs, Split):
            raise InputError(
                f"inputs is of the type {type(inputs).__name__}. Pass the path of a file or "
                "folder, or a tftrain.Split whose examples are like those of the evaluation."
            )
        return inputs

    def _timeline(self, path: Path) -> Inquiry:
        """Returns the inquiry of `predict --timeline` into a recording, or a folder of them."""
        raise InputError(f"--timeline is for the task video, and this run's is {self.config.task}.")

    def _search(self, queries: Path, gallery: Path, top: int) -> Inquiry:
        """Returns the inquiry of `predict --gallery`, for each query's `top` matches."""
        raise InputError(f"--gallery is for the task reid, and this run's is {self.config.task}.")

    def _review_inputs(self, predictions: Arrays, split: Split) -> None:
        """Warns of what the answers of a plain `predict` do not cover."""
        return

    def _report_obstacle(self) -> str:
        """Says why the task has no results by class and by example, or gives "" if it has."""
        return "It is for the tasks video, image, points and action."

    def _analyze(self, predictions: Arrays, split: Split) -> Analysis:
        """Returns those results, from all predictions, unless there is a `_report_obstacle`."""
        raise NotImplementedError

    def _analysis_to_show(self, predictions: Arrays, split: Split) -> Analysis | None:
        """Returns those results for TensorBoard, where that is sure to work."""
        return None

    def _preprocessing(self) -> Preprocessing | None:
        """Says how `predict` makes the inputs of `serve` from files, if the task can."""
        return None

    def _symptoms(self, split: Split) -> Sequence[Symptom]:
        """Returns the signs that a run on this training split learns nothing."""
        return ()

    def _feature_obstacle(self) -> str | None:
        """Says why a frozen backbone's features cannot be cached, or gives "" if they can.

        If so, the training split is `TrainingPixels`, evaluation has its pixels as "views", and
        `losses` and `predict` do nothing with pixels but give them to the model. A task that never
        caches returns None.
        """
        return None

    def _keys_from_weights(self, source: str, stored: Mapping[str, Any] | None) -> dict[str, Any]:
        """Returns the values of keys that were left to the initial weights, for the run to store.

        Args:
            source: The weights, as `init.weights` names them, or nothing.
            stored: The config of the run that is resumed or forked, which has settled them.
        """
        return {}

    def _keys_from_data(self) -> dict[str, Any]:
        """Returns the values of keys that were left to the data, for the run to store."""
        return {}

    def _lines_for_plan(self) -> Sequence[str]:
        """Says what the task has taken the config to mean, once its model is built."""
        return ()

    def _schedule_for(self, config: ConfigDict, examples: int) -> Schedule:
        """Returns the schedule of a run with this config, which may be a stored one."""
        return Schedule(config, examples)

    def _varying_tower_loader(self, split: Split, schedule: Schedule) -> TowerLoader | None:
        """Returns a loader whose towers change shape from step to step, if the run has one."""
        return None

    def _precise_bn_by_default(self) -> bool:
        """Whether an automatic `bn.precise_batches` estimates the statistics anew."""
        return False

    def _evaluates_unpadded(self) -> bool:
        """Whether `predict` gets no padding, and so may compute values of a whole batch.

        If so, it is traced once for each size of batch. Its outputs named "batch/..." may have any
        shape, and go to the task's own `Scorer` alone.
        """
        return False


def open_split(task: Task, name: str) -> Split:
    """Has a task open a split, and refuses whatever else it returns."""
    split = task.open_split(name)
    if not hasattr(split, "identity"):
        raise InputError(
            f"{type(task).__name__}.open_split returned a {type(split).__name__}. It must return a "
            "tftrain.Split, whose load(index, rng) gives one example. To train a compiled model "
            "on arrays or a tf.data.Dataset, use api.fit."
        )
    return split


class Rows:
    """Joins batches. Each is copied into place as it comes, so that no row is held twice.

    Args:
        capacity: The most rows that will come. Memory is only used as they do.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._columns: Arrays = {}
        self._count = 0

    def add(self, batch: Arrays) -> None:
        """Appends a batch, whose arrays all have the same number of rows."""
        if not self._columns:
            for name, rows in batch.items():
                self._columns[name] = np.empty((self._capacity, *rows.shape[1:]), rows.dtype)
        end = self._count + len(next(iter(batch.values())))
        for name, column in self._columns.items():
            if batch[name].shape[1:] != column.shape[1:]:  # NumPy might broadcast it.
                raise InputError(
                    f"Task.predict gave {name!r} rows of the shape {column.shape[1:]} and of "
                    f"{batch[name].shape[1:]}. Pad them to one shape."
                )
            column[self._count : end] = batch[name]
        self._count = end

    def arrays(self) -> Arrays:
        """Returns the rows so far, without a copy."""
        return {name: column[: self._count] for name, column in self._columns.items()}


class WholeSplitScorer(Scorer):
    """Holds all predictions for a task's `score` and `draw`."""

    def __init__(self, task: Task, split: Split) -> None:
        self._task = task
        self._split = split
        self._rows = Rows(len(split))

    @override
    def add(self, predictions: Arrays) -> None:
        self._rows.add(predictions)

    @override
    def result(self) -> dict[str, float]:
        return self._task.score(self.predictions, self._split)

    @override
    def draw(self) -> Arrays:
        return self._task.draw(self.predictions, self._split)

    @override
    def _analysis(self) -> Analysis | None:
        return self._task._analysis_to_show(self.predictions, self._split)

    @functools.cached_property
    def predictions(self) -> Arrays:
        """All rows, once the last has come. What `score` adds to this dict, `draw` finds there."""
        return self._rows.arrays()


def _no_score_error(task: Task) -> InputError:
    return InputError(
        f"{type(task).__name__} must define score(predictions, split), or, to score batch by "
        "batch, start_scoring(split)."
    )
