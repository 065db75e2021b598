"""Times the real training loop on simulated GPUs, whose steps take a chosen time."""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import Any
from unittest import mock

import numpy as np

from simulation import gpus
from tftrain import Split, config, tasks
from tftrain.engine.step.launcher import Step
from tftrain.engine.training import trainer
from tftrain.rundir.run import RunDir
from tftrain.task import Example

_WARM_STEPS = 20
_TIMED_STEPS = 60  # Three of the default intervals between records.
_BYTES_PER_SECOND = 6e9  # A cautious rate for copies from memory that is not pinned.


class _Repeated(Split):
    """One example over and over, so that loading is not what is timed."""

    def __init__(self, split: Split) -> None:
        self._size = len(split)
        self._example = split.load(0, np.random.default_rng(0))

    def __len__(self) -> int:
        return self._size

    def load(self, index: int, rng: np.random.Generator) -> Example:
        return self._example


@dataclasses.dataclass(frozen=True)
class _Moment:
    seconds: float
    processor_seconds: float
    products: int


def measure(
    recipe: str, keys: Mapping[str, object], gpu_count: int, step_seconds: float
) -> dict[str, float]:
    """Returns the host's milliseconds for a step, and the share of time that a GPU is idle.

    The first come from steps whose kernels take no time, and the second from steps whose
    convolutions and matrix products take `step_seconds` in all.
    """
    free_from = _WARM_STEPS
    paced_from = free_from + _TIMED_STEPS + _WARM_STEPS
    moments: list[_Moment] = []
    launch = Step.launch

    def timed_launch(step: Step, towers: list[Any], inputs: list[Any]) -> Callable[[], Any]:
        moment = _Moment(time.perf_counter(), time.process_time(), gpus.counts()["products"])
        moments.extend([moment] * len(inputs))
        if len(moments) - len(inputs) == free_from + _TIMED_STEPS:
            products = (moment.products - moments[free_from].products) / _TIMED_STEPS / gpu_count
            gpus.settings().product_seconds = step_seconds / products
            gpus.settings().seconds_per_copied_byte = 1 / _BYTES_PER_SECOND
        return launch(step, towers, inputs)

    with mock.patch.object(Step, "launch", timed_launch):
        _train(recipe, {**keys, "train.steps": paced_from + _TIMED_STEPS + 1})

    def mean_of(field: str, first: int) -> float:
        start = getattr(moments[first], field)
        return (getattr(moments[first + _TIMED_STEPS], field) - start) / _TIMED_STEPS

    return {
        "host_ms": 1000 * mean_of("seconds", free_from),
        "host_processor_ms": 1000 * mean_of("processor_seconds", free_from),
        "idle": 1 - step_seconds / mean_of("seconds", paced_from),
    }


def _train(recipe: str, keys: Mapping[str, object]) -> None:
    typed = {name: str(value) for name, value in keys.items()} | {"eval.every": "0"}
    task = tasks.make_task(config.resolve(config.load_recipe(recipe), typed))
    split = _Repeated(task.open_split("train"))
    with (
        mock.patch.object(task, "open_split", return_value=split),
        tempfile.TemporaryDirectory() as folder,
    ):
        trainer.train(task, RunDir(folder))
