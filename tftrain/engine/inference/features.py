"""A split whose pixels have been replaced by a frozen backbone's features of them.

One pass computes the features, in batches that are always the same. The spill folder keeps each
batch's under a hash of all that they depend on: the pixels, the weights and the computation. So no
entry is ever stale, and a run is the same whether it finds them or computes them again.
"""

import contextlib
import hashlib
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Mapping
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict
from tqdm import tqdm
from typing_extensions import override

from tftrain.console import log
from tftrain.data import spill
from tftrain.data.training_pixels import AllViews, TrainingPixels
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.frozen import FrozenBackbone
from tftrain.engine.inference.runner import BatchRunner, Results, in_rounds
from tftrain.engine.kernels import uses_tf32
from tftrain.engine.network import Network
from tftrain.errors import InputError, OutageError, UnreadableError
from tftrain.loading.layout import LoadedBatch
from tftrain.loading.sequences import EvaluationBatches
from tftrain.sampling import Sampler
from tftrain.task import Example, Split, Tensors

_NAME = "a frozen backbone's features"
_VIEWS = "views"  # The entry of an evaluation example that holds its pixels.
_VIEWS_PER_BATCH = 8  # More are no faster on a CPU, whose caches they outgrow.
_MAX_PASSES = 3
_REPORT_SECONDS = 30


class FeatureSplit(Split):
    """Has the examples of a training or an evaluation split. Until `fill`, the features are 0.

    It must be loaded in this process, since others lack the features.

    Attributes:
        backbone: its `head` takes the place of the model.
        size_in_bytes: that of all features.

    Raises:
        InputError: The features do not fit in the spill folder, or that cannot be written.
    """

    def __init__(
        self,
        source: Split,
        backbone: FrozenBackbone,
        network: Network,
        cluster: Cluster,
        config: ConfigDict,
        *,
        training: bool,
    ) -> None:
        self.backbone = backbone
        self._source = source
        self._cluster = cluster
        self._is_training = training
        rows: Split = source
        self._entry = _VIEWS
        views_per_row = math.prod(config.eval.get(key, 1) for key in ("crops", "clips"))
        self._shape: tuple[int, ...] = (views_per_row, backbone.width)
        if training:
            assert isinstance(source, TrainingPixels)
            rows = AllViews(source)
            self._entry = source.entry
            views_per_row = 1
            self._shape = (backbone.width,)
        self._row_bytes = math.prod(self._shape) * np.float32().nbytes
        self.size_in_bytes = len(rows) * self._row_bytes
        _require_room(self.size_in_bytes)

        batch_size = max(min(config.train.tower_size, _VIEWS_PER_BATCH) // views_per_row, 1)
        self._batches = EvaluationBatches(rows, seed=0, size=batch_size)
        self._runner = BatchRunner(self._compute, self._batches, network, cluster, config)
        train = config.train
        self._kernels = (
            tf.__version__,
            cluster.devices.kind,
            train.xla,
            train.deterministic,
            uses_tf32(),
        )
        self._other_entries = {
            name: np.zeros((len(rows), *array.shape[1:]), array.dtype)
            for name, array in self._runner.template.items()
            if name != self._entry
        }
        self._unreadable: dict[int, str] = {}
        self._file = _scratch_file()
        self._filled_for = ""

    @override
    def __len__(self) -> int:
        return len(self._source)

    @override
    def load(self, index: int, rng: np.random.Generator) -> Example:
        row = index
        if self._is_training:
            assert isinstance(self._source, TrainingPixels)
            row = index * self._source.data.views + self._source.draw_view(rng)
        if row in self._unreadable:
            raise UnreadableError(self._unreadable[row])
        data = bytes(self._row_bytes)
        if self._filled_for:
            data = os.pread(self._file.fileno(), self._row_bytes, row * self._row_bytes)
        example = {name: column[row] for name, column in self._other_entries.items()}
        return {self._entry: np.frombuffer(data, np.float32).reshape(self._shape), **example}

    @override
    def name(self, index: int) -> str:
        return self._source.name(index)

    @override
    def sampler(self, seed: int, batch_size: int, tower_size: int) -> Sampler:
        return self._source.sampler(seed, batch_size, tower_size)

    def fill(self, weights: Mapping[str, Any], should_stop: Callable[[], bool]) -> bool:
        """Gets the features of these weights. In a cluster, every worker takes part and gets all.

        Returns:
            Whether it came to the end, which it does not if `should_stop` holds on any worker.
        """
        version = self._version(weights)
        for _ in range(_MAX_PASSES):
            if version == self._filled_for and not self._has_example_returned():
                break
            self._filled_for = ""
            if not self._pass(weights, version, should_stop):
                return False
            self._filled_for = version
        return True

    def close(self) -> None:
        """Stops loading, and lets the features go."""
        self._runner.close()
        self._file.close()

    def _pass(
        self, weights: Mapping[str, Any], version: str, should_stop: Callable[[], bool]
    ) -> bool:
        self._unreadable = {}
        progress = _Progress(len(self._batches.split), is_training=self._is_training)

        def take(batch: LoadedBatch) -> None:
            self._keep(batch)
            progress.advance(len(batch.indices) + len(batch.unreadable))

        with contextlib.closing(progress):
            own_batches = self._own_batches(weights, version)
            return in_rounds(self._cluster, own_batches, self._batches.count, take, should_stop)

    def _has_example_returned(self) -> bool:
        """Whether one that could not be read now can, on the worker that reads it."""
        size = self._batches.size
        own_rows = (row for row in self._unreadable if row // size in self._runner.numbers)
        return any(self._cluster.gather(any(map(self._loads, own_rows))))

    def _loads(self, row: int) -> bool:
        try:
            self._batches.split.load(row, np.random.default_rng(0))
        except (UnreadableError, OutageError, OSError):
            return False
        return True

    def _compute(self, weights: Tensors, batch: Tensors) -> Results:
        pixels = batch[self._entry]
        rank = len(self.backbone.example_shape)
        views = tf.reshape(pixels, (-1, *pixels.shape[-rank:]))
        features = self.backbone.features(weights, views, training=self._is_training)
        return {self._entry: tf.reshape(features, (-1, *self._shape))}

    def _version(self, weights: Mapping[str, Any]) -> str:
        digest = hashlib.sha256(repr((self._kernels, self._runner.describe_computation())).encode())
        for name in self.backbone.weight_names:
            digest.update(np.ascontiguousarray(weights[name]).data)
        return digest.hexdigest()

    def _own_batches(
        self, weights: Mapping[str, Any], version: str
    ) -> Generator[LoadedBatch, None, None]:
        """Yields this worker's batches, with features for pixels and without padding."""
        shape = (self._batches.size, *self._shape)

        for batch, results in self._runner(weights, _Memory(version, self._entry, shape)):
            arrays = batch.arrays | results
            count = len(batch.indices)
            rows = {name: np.array(array[:count]) for name, array in arrays.items()}
            yield LoadedBatch(rows, batch.indices, batch.unreadable)

    def _keep(self, batch: LoadedBatch) -> None:
        self._unreadable |= batch.unreadable
        for name, column in self._other_entries.items():
            column[batch.indices] = batch.arrays[name]
        with spill.writing(_NAME):
            for row, features in zip(batch.indices, batch.arrays[self._entry], strict=True):
                self._file.seek(row * self._row_bytes)
                self._file.write(features)
            self._file.flush()


class _Memory:
    """Keeps the features of batches in the spill folder. It is a runner's `Memory`."""

    def __init__(self, version: str, entry: str, shape: tuple[int, ...]) -> None:
        self._version = version
        self._entry = entry
        self._shape = shape

    def key_of(self, batch: LoadedBatch) -> object:
        pixels = np.ascontiguousarray(batch.arrays[self._entry])
        return self._version, hashlib.sha256(pixels.data).hexdigest()

    def recall(self, key: object) -> Results | None:
        data = spill.read_entry(_NAME, key)
        if data is None:
            return None
        return {self._entry: np.frombuffer(data, np.float32).reshape(self._shape)}

    def keep(self, key: object, results: Results) -> None:
        spill.open_entry(_NAME, key, lambda file: file.write(results[self._entry])).close()


class _Progress:
    """Shows a long pass: as a bar on a terminal, and otherwise by a line now and then."""

    def __init__(self, rows: int, *, is_training: bool) -> None:
        self._title = f"Features for {'training' if is_training else 'evaluation'}"
        self._bar = tqdm(desc=self._title, total=rows, leave=False, file=sys.stdout, disable=None)
        self._rows = rows
        self._done = 0
        self._started = time.monotonic()
        self._reported = self._started

    def advance(self, rows: int) -> None:
        self._bar.update(rows)
        self._done += rows
        now = time.monotonic()
        if self._done == self._rows or now - self._reported > _REPORT_SECONDS:
            self._reported = now
            seconds = now - self._started
            line = f"{self._title}: {self._done:,} of {self._rows:,}, in {seconds:.0f} s"
            log.info(line, extra={"console": self._bar.disable})

    def close(self) -> None:
        self._bar.close()


def _scratch_file() -> BinaryIO:
    """Returns a file with no name, so that even a kill leaves nothing behind."""
    try:
        spill.folder().mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryFile(dir=spill.folder())
    except OSError as error:
        raise InputError(
            f"Cannot keep {_NAME} in {spill.folder()}: {error.strerror}. Set TFTRAIN_CACHE to a "
            "folder that you can write, or train.cache_features=false."
        ) from None


def _require_room(size: int) -> None:
    if size > spill.room_for_a_split():
        needed = spill.gigabytes_for_a_split(size)
        raise InputError(
            f"The frozen backbone's features of one split take {size / 1e9:.3g} GB, and may take "
            f"half of {spill.VARIABLE}. Set that to {needed} or more, "
            "lower data.views, or set train.cache_features=false."
        )
