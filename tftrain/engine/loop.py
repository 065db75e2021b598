"""The outer loop: step, log, save, evaluate."""

import contextlib
import dataclasses
import time

from tftrain.console import log
from tftrain.engine.feed import Batch, Feed
from tftrain.engine.guards import Guards, News
from tftrain.engine.parts import Parts
from tftrain.engine.progress import Progress
from tftrain.engine.recorder import Recorder
from tftrain.engine.signals import StopRequest
from tftrain.engine.state import State
from tftrain.engine.step import Outcome, Step
from tftrain.engine.tally import Tally
from tftrain.rundir.checkpoint import Checkpoint


class Loop:
    """Every worker runs it. Only the chief has a recorder."""

    def __init__(
        self, parts: Parts, start: Checkpoint, recorder: Recorder | None, stop: StopRequest
    ) -> None:
        self._parts = parts
        self._config = config = parts.config
        self._cluster = cluster = parts.cluster
        self._recorder = recorder
        self._stop = stop
        self.step, tally = cluster.gather((start.step, start.meta.get("tally", {})))[0]
        self._tally = Tally(**tally)
        self._guards = Guards(config, parts.split, self._tally)
        self._state = State(cluster.strategy, start.values)

    def run(self) -> int:
        """Returns the number of the signal that stopped it, or 0 at the end of the run."""
        parts, config = self._parts, self._config
        signal = self._catch_up()
        if signal or self.step == parts.schedule.steps:
            return signal
        feed = Feed(self._cluster, parts.towers, parts.template, self.step, config.data.threads)
        progress = Progress(self.step, parts.schedule.steps, parts.task.unit)
        synchronized = parts.network.synchronized
        train_step = Step(
            self._cluster.strategy,
            self._state,
            parts.tower,
            parts.optimizer,
            config,
            synchronized,
            feed.spec,
        )
        with contextlib.closing(feed), contextlib.closing(progress):
            while self.step < parts.schedule.steps and not signal:
                signal = self._take_step(train_step, feed, progress)
                # The order matters after a kill: a checkpoint vouches for the records before it,
                # and an evaluation for its checkpoint.
                if self._is_due(config.log.every) or self._is_last():
                    self._log(progress)
                if self._recorder and (self._is_save_due(self._recorder) or signal):
                    self._recorder.save(self._checkpoint())
                if self._is_evaluation_due() and not signal:
                    signal = self._evaluate()
        return signal

    def _take_step(self, train_step: Step, feed: Feed, progress: Progress) -> int:
        started = time.perf_counter()
        batch = feed.take()
        lr, momentum = self._rates(self.step)
        has_news = self._stop() or any(source.replaced for source in batch.sources)
        outcome = train_step(batch.towers, lr, momentum or 0.0, has_news)
        self.step += 1
        self._tally.add(outcome.scalars)
        examples = self._cluster.size * sum(len(source.indices) for source in batch.sources)
        progress.advance(outcome.scalars, examples, time.perf_counter() - started, batch.waited)
        # The flag rode on the step's all-reduce, so a quiet step costs workers no second exchange.
        if outcome.has_news or not outcome.applied or self._cluster.size == 1:
            news = self._cluster.gather(self._news(batch, outcome))
            self._guards.review(
                self.step, int(self._parts.schedule.consumed(self.step)), outcome, news
            )
            return max(item.signal for item in news)
        return 0

    def _news(self, batch: Batch, outcome: Outcome) -> News:
        return News(
            signal=self._stop.signal,
            replaced=sum(source.replaced for source in batch.sources),
            unreadable={k: v for source in batch.sources for k, v in source.unreadable.items()},
            suspects=[i for tower in outcome.failed_towers for i in batch.sources[tower].indices],
        )

    def _rates(self, done: int) -> tuple[float, float | None]:
        """The learning rate and the batch-norm momentum: the first layer's own, if none is set."""
        schedule = self._parts.schedule
        lr, momentum = float(schedule.learning_rate(done)), schedule.bn_momentum(done)
        if momentum is not None:
            return lr, float(momentum)
        layers = self._parts.network.batch_norms.values()
        return lr, next((layer.momentum for layer in layers), None)

    def _log(self, progress: Progress) -> None:
        lr, momentum = self._rates(self.step - 1)
        tally = self._tally
        record = {"step": self.step, "epoch": self._parts.schedule.epoch(self.step)}
        record |= tally.take_means() | progress.take_speeds()
        counts = {"skipped": tally.skipped + tally.overflows, "unreadable": tally.unreadable}
        full = {
            **record,
            "lr": lr,
            "bn_momentum": momentum,
            **counts,
            **self._parts.schedule.shape(self.step - 1),
        }
        progress.show(full)
        if self._recorder:
            self._recorder.add_record(full)

    def _checkpoint(self) -> Checkpoint:
        milestone = self._is_due(self._config.checkpoint.milestone_every)
        meta = {"tally": dataclasses.asdict(self._tally), "milestone": milestone}
        meta["epoch"] = self._parts.schedule.epoch(self.step)
        return Checkpoint(self.step, self._state.snapshot(), meta)

    def _evaluate(self) -> int:
        """Gives way to a stop request: the step is saved, and the next start scores it."""
        assert self._parts.evaluator
        evaluation = self._parts.evaluator(self._checkpoint(), self._stop)
        if evaluation is None:
            return max(self._cluster.gather(self._stop.signal))
        if self._recorder:
            self._recorder.add_evaluation(evaluation)
        return 0

    def _catch_up(self) -> int:
        """Scores the starting checkpoint, if a kill came between its save and its evaluation."""
        if not self.step or not self._is_evaluation_due():
            return 0
        scored = self._recorder and self.step in self._recorder.scoreboard.records.read()
        if self._cluster.gather(bool(scored))[0]:
            return 0
        log.info(f"Step {self.step} has not been evaluated yet.")
        return self._evaluate()

    def _is_due(self, every: int) -> bool:
        return bool(every) and self.step % every == 0

    def _is_last(self) -> bool:
        return self.step == self._parts.schedule.steps

    def _is_evaluation_due(self) -> bool:
        every = self._config.eval.every
        return bool(every) and (self._is_due(every) or self._is_last())

    def _is_save_due(self, recorder: Recorder) -> bool:
        settings = self._config.checkpoint
        overdue = recorder.seconds_unsaved() >= settings.every_seconds > 0
        intervals = (settings.every, settings.milestone_every, self._config.eval.every)
        return overdue or self._is_last() or any(self._is_due(every) for every in intervals)
