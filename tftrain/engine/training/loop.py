"""The outer loop: step, log, save, evaluate."""

import contextlib
import dataclasses
from collections.abc import Callable

from tftrain.console import log
from tftrain.engine.step.launcher import Outcome, Step
from tftrain.engine.step.state import State
from tftrain.engine.training.feed import Batch, Feed
from tftrain.engine.training.guards import Guards, RunCounters, WorkerStatus
from tftrain.engine.training.progress import Progress
from tftrain.engine.training.recorder import Recorder
from tftrain.engine.training.setup import TrainingSetup
from tftrain.engine.training.signals import StopRequest
from tftrain.rundir.checkpoint import Checkpoint


@dataclasses.dataclass(frozen=True)
class _Call:
    """Steps that have been started."""

    steps: range
    batches: list[Batch]
    outcomes: Callable[[], list[Outcome]]


class Loop:
    """Every worker runs it. Only the chief has a recorder."""

    def __init__(
        self, parts: TrainingSetup, start: Checkpoint, recorder: Recorder | None, stop: StopRequest
    ) -> None:
        self._parts = parts
        self._config = config = parts.config
        self._cluster = cluster = parts.cluster
        self._recorder = recorder
        self._stop = stop
        self.step, tally = cluster.gather((start.step, start.meta.get("tally", {})))[0]
        self._tally = RunCounters(**tally)
        self._guards = Guards(config, parts.split, self._tally)
        self._state = State(cluster.strategy, start.values)

    def run(self) -> int:
        """Returns the number of the signal that stopped it, or 0 at the end of the run."""
        parts, config = self._parts, self._config
        signal = self._catch_up()
        if signal or self.step == parts.schedule.steps:
            return signal
        threads = config.data.processes or config.data.threads
        feed = Feed(self._cluster, parts.training_towers(), parts.template, self.step, threads)
        progress = Progress(self.step, parts.schedule.steps, parts.task.unit, config.data)
        train_step = parts.make_step(self._state, feed.spec)
        with contextlib.closing(feed), contextlib.closing(progress):
            while self.step < parts.schedule.steps and not signal:
                news = self._train_until_pause(train_step, feed, progress)
                signal = max((item.signal for item in news), default=0)
                # The order matters after a kill: a checkpoint vouches for the records before it,
                # and an evaluation for its checkpoint.
                if self._is_due(config.log.every) or self._is_last():
                    self._log(progress)
                if self._recorder and self._is_due(config.log.histogram_every):
                    self._recorder.add_histograms(self._checkpoint())
                if self._recorder and (self._is_save_due() or any(x.wants_pause for x in news)):
                    self._recorder.save(self._checkpoint())
                if self._is_evaluation_due() and not signal:
                    signal = self._evaluate()
        return signal

    def _train_until_pause(
        self, train_step: Step, feed: Feed, progress: Progress
    ) -> list[WorkerStatus]:
        """Trains up to the next step at which something is due, or until a worker wants to save.

        A call's outcomes are read only once the next call has started, so the devices never wait
        for the host. All workers lag alike, and so pause at the same step.
        """
        pause = self._next_pause()
        if self._recorder:
            first, last = self._config.log.profile or (0, 0)
            self._recorder.profile(first <= self.step + 1 <= last)
        progress.resume()
        news: list[WorkerStatus] = []
        running = self._launch(train_step, feed, pause)
        while self.step < pause and not any(item.wants_pause for item in news):
            following = self._launch(train_step, feed, pause)
            news, running = self._settle(running, progress), following
        return news + self._settle(running, progress)

    def _launch(self, train_step: Step, feed: Feed, pause: int) -> _Call:
        count = min(self._config.train.steps_per_call, pause - self.step)
        batches, inputs = [feed.take() for _ in range(count)], []
        is_restless = self._stop() or self._is_overdue()
        for done, batch in enumerate(batches, self.step):
            lr, momentum = self._rates(done)
            has_news = is_restless or any(source.replaced for source in batch.sources)
            inputs.append((lr, momentum or 0.0, has_news))
        self.step += count
        outcomes = train_step.launch([batch.towers for batch in batches], inputs)
        return _Call(range(self.step - count + 1, self.step + 1), batches, outcomes)

    def _settle(self, call: _Call, progress: Progress) -> list[WorkerStatus]:
        heard, outcomes = [], call.outcomes()
        for step, batch, outcome in zip(call.steps, call.batches, outcomes, strict=True):
            self._tally.add(outcome.scalars)
            # The flag rode on the step's all-reduce, so a quiet step costs no second exchange.
            if outcome.has_news or not outcome.applied or self._cluster.size == 1:
                news = self._cluster.gather(self._news(batch, outcome))
                self._guards.review(step, int(self._parts.schedule.consumed(step)), outcome, news)
                heard += news
        progress.advance(outcomes[-1].scalars, call.batches, self._cluster.size)
        return heard

    def _news(self, batch: Batch, outcome: Outcome) -> WorkerStatus:
        return WorkerStatus(
            signal=self._stop.signal,
            wants_pause=self._stop() or self._is_overdue(),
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

    def _is_save_due(self) -> bool:
        return self._is_last() or any(self._is_due(every) for every in self._save_intervals())

    def _is_overdue(self) -> bool:
        limit = self._config.checkpoint.every_seconds
        return self._recorder is not None and self._recorder.seconds_unsaved() >= limit > 0

    def _save_intervals(self) -> tuple[int, ...]:
        settings = self._config.checkpoint
        return settings.every, settings.milestone_every, self._config.eval.every

    def _next_pause(self) -> int:
        settings = self._config.log
        intervals = filter(
            None, (settings.every, settings.histogram_every, *self._save_intervals())
        )
        first, last = settings.profile or (0, 0)
        steps = [first - 1, last, *((self.step // every + 1) * every for every in intervals)]
        return min(step for step in (*steps, self._parts.schedule.steps) if step > self.step)
