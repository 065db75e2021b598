"""Shows how training goes: a bar on a terminal, plain lines otherwise."""

import sys
import time

import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from tftrain.console import log
from tftrain.engine.training.feed import Batch
from tftrain.loading.bottleneck import input_bottleneck_message
from tftrain.rundir.records import Record, format_metrics

_SLOW_INPUT = 0.1  # The share of time spent waiting above which the loader is named as the limit.
_VERDICT_SECONDS = 30


class Progress:
    """Speeds count the time in steps and waiting for their input, not in evaluations."""

    def __init__(self, first_step: int, steps: int, unit: str, data: ConfigDict) -> None:
        self._data = data
        self._clock = time.perf_counter()
        self._loader_seconds = np.zeros(3)
        self._steps = steps
        self._unit = unit
        self._first_step = first_step
        self._since: float | None = None
        self._window = np.zeros(3)  # Examples, seconds, and seconds of waiting.
        self._total = np.zeros(3)
        self._has_judged = False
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
        self._clock = time.perf_counter()

    def advance(self, scalars: dict[str, float], batches: list[Batch], workers: int) -> None:
        sources = [source for batch in batches for source in batch.sources]
        before, self._clock = self._clock, time.perf_counter()
        examples = workers * sum(len(source.indices) for source in sources)
        spent = (examples, self._clock - before, sum(batch.waited for batch in batches))
        if self._since is None:
            self._since = time.monotonic()  # The first call holds the tracing.
            self._first_step += len(batches)
        else:
            self._total += spent
            self._loader_seconds += sum(source.seconds for source in sources)
        self._window += spent
        if not self._bar.disable:
            rate = self._window[0] / self._window[1]
            headline = format_metrics(
                {k: v for k, v in scalars.items() if k == "loss" or k.startswith("metric/")}
            )
            self._bar.set_postfix_str(f"{headline}, {rate:.1f} {self._unit}/s", refresh=False)
            self._bar.update(len(batches))

    def take_speeds(self) -> dict[str, float]:
        (examples, seconds, waited), self._window = self._window.tolist(), np.zeros(3)
        return {"examples_per_second": examples / seconds, "input_wait": waited / seconds}

    def show(self, record: Record) -> None:
        step = record["step"]
        several = sum(name.startswith("loss/") for name in record) > 1
        shown = ("loss", "metric/") if several else ("metric/",)
        values = {k: v for k, v in record.items() if k.startswith(shown) or k == "loss"}
        line = (
            f"step {step}/{self._steps}: {format_metrics(values)}, lr {record['lr']:.3g}, "
            f"{record['examples_per_second']:.1f} {self._unit}/s, "
            f"input wait {record['input_wait']:.0%}, {self._time_left(step)} left"
        )
        log.info(line, extra={"console": self._bar.disable})
        self._judge_input()

    def close(self) -> None:
        self._bar.close()

    def _time_left(self, step: int) -> str:
        timed = step - self._first_step
        if not timed or self._since is None:
            return "?"
        return tqdm.format_interval((time.monotonic() - self._since) / timed * (self._steps - step))

    def _judge_input(self) -> None:
        _, seconds, waited = self._total
        if not self._has_judged and seconds > _VERDICT_SECONDS and waited > _SLOW_INPUT * seconds:
            self._has_judged = True
            log.warning(
                input_bottleneck_message(waited / seconds, self._loader_seconds, self._data)
            )
