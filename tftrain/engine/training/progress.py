"""Shows how training goes: a bar on a terminal, plain lines otherwise."""

from __future__ import annotations

import dataclasses
import sys
import time

from ml_collections import ConfigDict
from tqdm import tqdm

from tftrain.console import log
from tftrain.data.timing import LoaderTime
from tftrain.engine.training.feed import Batch
from tftrain.loading.bottleneck import input_bottleneck_message
from tftrain.rundir.records import Record, format_metrics

# The input is named as the limit once the devices have waited for it this share of the time, over
# at least this many seconds.
_BOTTLENECK_SHARE = 0.1
_BOTTLENECK_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class _Throughput:
    """The examples of some steps, and the time that they took."""

    examples: int = 0
    seconds: float = 0.0
    seconds_waited: float = 0.0  # The part of `seconds` in which the input was not ready.

    def __add__(self, other: _Throughput) -> _Throughput:
        return _Throughput(
            examples=self.examples + other.examples,
            seconds=self.seconds + other.seconds,
            seconds_waited=self.seconds_waited + other.seconds_waited,
        )

    @property
    def examples_per_second(self) -> float:
        return self.examples / self.seconds

    @property
    def input_wait(self) -> float:
        # A worker of a cluster waits for a batch a few steps before the one that counts the wait.
        return min(self.seconds_waited / self.seconds, 1.0)


class Progress:
    """Measures the speed of training, shows it, and warns once if the input is the limit.

    Speeds count the time in steps and waiting for their input, not in evaluations. The first call
    of the step also traces it, so the time left and the warning go by the calls after it.

    Args:
        first_step: the number of steps that were done before this process started.
        steps: the length of the run.
        unit: what the log calls the examples.
        data: the config's data section.
    """

    def __init__(self, first_step: int, steps: int, unit: str, data: ConfigDict) -> None:
        self._steps = steps
        self._unit = unit
        self._data = data
        self._counted_until = time.perf_counter()
        self._since_record = _Throughput()
        self._warm_at: float | None = None  # When the first call ended.
        self._warm_step = first_step  # The step at which it ended.
        self._since_warm = _Throughput()
        self._loading_since_warm = LoaderTime()
        self._has_warned = False
        self._bar = tqdm(
            total=steps,
            initial=first_step,
            file=sys.stdout,
            disable=not sys.stdout.isatty(),
            leave=False,
            dynamic_ncols=True,
            smoothing=0.05,
            bar_format="{n}/{total} |{bar}| {remaining} left{postfix}",
        )

    def resume(self) -> None:
        """Leaves the time since the last steps out of the speeds."""
        self._counted_until = time.perf_counter()

    def advance(self, scalars: dict[str, float], batches: list[Batch], workers: int) -> None:
        """Counts the steps of a call that has just ended. `scalars` are those of its last step."""
        now = time.perf_counter()
        sources = [source for batch in batches for source in batch.sources]
        call = _Throughput(
            examples=workers * sum(len(source.indices) for source in sources),
            seconds=now - self._counted_until,
            seconds_waited=sum(batch.seconds_waited for batch in batches),
        )
        self._counted_until = now
        self._since_record += call
        if self._warm_at is None:
            self._warm_at = time.monotonic()
            self._warm_step += len(batches)
        else:
            self._since_warm += call
            for source in sources:
                self._loading_since_warm += source.seconds
        if not self._bar.disable:
            headline = format_metrics(_loss_and_metrics(scalars, with_each_loss=False))
            speed = f"{self._since_record.examples_per_second:.1f} {self._unit}/s"
            self._bar.set_postfix_str(f"{headline}, {speed}", refresh=False)
            self._bar.update(len(batches))

    def take_speeds(self) -> dict[str, float]:
        """Returns a record's fields for the speed of the steps since the last call."""
        measured = self._since_record
        self._since_record = _Throughput()
        return {
            "examples_per_second": measured.examples_per_second,
            "input_wait": measured.input_wait,
        }

    def show(self, record: Record) -> None:
        """Logs a record as one line. Where the bar is shown, the line only goes to the file."""
        step = record["step"]
        losses = [name for name in record if name.startswith("loss/")]
        values = _loss_and_metrics(record, with_each_loss=len(losses) > 1)
        line = (
            f"step {step}/{self._steps}: {format_metrics(values)}, lr {record['lr']:.3g}, "
            f"{record['examples_per_second']:.1f} {self._unit}/s, "
            f"input wait {record['input_wait']:.0%}, {self._time_left(step)} left"
        )
        log.info(line, extra={"console": self._bar.disable})
        self._warn_of_slow_input()

    def close(self) -> None:
        """Clears the bar."""
        self._bar.close()

    def _time_left(self, step: int) -> str:
        timed_steps = step - self._warm_step
        if timed_steps == 0 or self._warm_at is None:
            return "?"
        seconds_per_step = (time.monotonic() - self._warm_at) / timed_steps
        return tqdm.format_interval(seconds_per_step * (self._steps - step))

    def _warn_of_slow_input(self) -> None:
        if self._has_warned or self._since_warm.seconds <= _BOTTLENECK_SECONDS:
            return
        input_wait = self._since_warm.input_wait
        if input_wait > _BOTTLENECK_SHARE:
            self._has_warned = True
            log.warning(input_bottleneck_message(input_wait, self._loading_since_warm, self._data))


def _loss_and_metrics(values: Record, *, with_each_loss: bool) -> Record:
    prefixes = ("loss", "metric/") if with_each_loss else ("metric/",)
    return {
        name: value for name, value in values.items() if name == "loss" or name.startswith(prefixes)
    }
