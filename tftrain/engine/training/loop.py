"""The outer loop: step, log, save, evaluate."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import TypeVar

from tftrain.console import log
from tftrain.engine.step.launcher import Outcome, Step, StepInputs
from tftrain.engine.training.cadence import Cadence
from tftrain.engine.training.counters import RunCounters
from tftrain.engine.training.feed import Batch, Feed
from tftrain.engine.training.guards import Guards, WorkerStatus
from tftrain.engine.training.progress import Progress
from tftrain.engine.training.recorder import Recorder
from tftrain.engine.training.setup import TrainingSetup
from tftrain.engine.training.signals import StopRequest
from tftrain.errors import RunError
from tftrain.rundir.checkpoint import MODEL, Checkpoint
from tftrain.symptoms import SymptomWatch

T = TypeVar("T")

_COUNTERS = "tally"  # The key of the `RunCounters` in a checkpoint's meta.json.
# A worker's wish to stop rides on a call, and the others see it after they have launched the next.
# So a worker that says nothing has promised this many more calls.
_PROMISED_CALLS = 2


@dataclasses.dataclass(frozen=True)
class _Call:
    """Steps that the devices have been given in one call, and may still be working on."""

    steps: range  # Counted from 1.
    batches: list[Batch]
    wait_for_outcomes: Callable[[], list[Outcome]]


class Loop:
    """Trains from a checkpoint to the end of the run, or until a signal asks it to stop.

    The run ends at its length, or when `eval.patience` has run out. Every worker runs the loop,
    and only the chief has a recorder.

    Attributes:
        step: the number of steps that have been launched. At a pause, all of them are done.
    """

    def __init__(
        self, setup: TrainingSetup, start: Checkpoint, recorder: Recorder | None, stop: StopRequest
    ) -> None:
        self._setup = setup
        self._config = setup.config
        self._cluster = setup.cluster
        self._schedule = setup.schedule
        self._recorder = recorder
        self._stop = stop
        self._cadence = Cadence(setup.config, setup.schedule.steps)
        # Only the chief has read the checkpoint.
        self.step = self._from_chief(start.step)
        self._saved_step = self.step
        self._counters = RunCounters(**self._from_chief(start.meta.get(_COUNTERS, {})))
        self._guards = Guards(setup.config, setup.split, self._counters)
        symptoms = setup.task._symptoms(setup.split)
        schedule = setup.schedule
        self._watch = SymptomWatch(symptoms, self.step, schedule.warmup_steps, schedule.steps)
        self._state = setup.make_state(start.values)
        promised_calls = _PROMISED_CALLS if setup.cluster.size > 1 else 0
        self._promised_steps = promised_calls * setup.config.train.steps_per_call

    def run(self) -> int:
        """Trains. Returns the number of the signal that stopped it, or 0 at the end of the run.

        Raises:
            RunError: among other things, the data has gone away. The last step is saved then.
        """
        setup = self._setup
        signal = self._evaluate_start_if_missed()
        if signal or self._has_ended():
            return signal
        if signal := self._fill_features():
            return signal
        feed = setup.make_feed(self.step)
        progress = Progress(self.step, self._schedule.steps, setup.task.unit, self._config.data)
        with contextlib.closing(feed), contextlib.closing(progress):
            train_step = setup.make_step(self._state, feed.spec)
            # No step has run yet that could carry the news of a worker without data.
            self._reserve(feed, 0)
            statuses = self._cluster.gather(self._status(feed))
            signal = self._stop_if_asked(statuses)
            while not signal and not self._has_ended():
                if self._recorder:
                    self._recorder.set_profiling(enabled=self._cadence.is_profiled(self.step + 1))
                progress.resume()
                if self._reserve(feed, 1):
                    statuses = self._train_until_pause(train_step, feed, progress)
                    self._save_what_is_due(statuses)
                else:
                    statuses = [self._status(feed)]  # Only a lone worker can be caught short.
                signal = self._stop_if_asked(statuses) or self._evaluate_if_due()
        return signal

    def _fill_features(self) -> int:
        """Gets a frozen backbone's features. Returns the signal that cut that short, or 0."""
        features = self._setup.features
        if not features or features.fill(self._checkpoint().section(MODEL), self._stop.is_set):
            return 0
        return max(self._cluster.gather(self._stop.signal))

    def _has_ended(self) -> bool:
        if self.step == self._schedule.steps:
            return True
        if not self._config.eval.patience or not self._cadence.is_evaluation_due(self.step):
            return False
        is_out_of_patience = self._recorder and self._recorder.is_out_of_patience(self.step)
        return self._from_chief(bool(is_out_of_patience))

    def _train_until_pause(
        self, train_step: Step, feed: Feed, progress: Progress
    ) -> list[WorkerStatus]:
        """Trains up to the next step whose state is needed, or until a worker wants to save.

        A call's outcomes are read only once the next call has started, so the devices never wait
        for the host. All workers lag alike, and so pause at the same step.

        Returns:
            What the workers reported in the last two calls.
        """
        pause = self._cadence.next_pause(self.step)
        if not self._cluster.devices.has_own_memory:
            # A CPU takes its step inside the call, so going on would only make the record late.
            pause = min(pause, self._cadence.next_record(self.step))
        statuses: list[WorkerStatus] = []
        running = self._launch(train_step, feed, pause)
        while self.step < pause and not _any_wants_checkpoint(statuses):
            if not self._reserve(feed, 1):
                break
            following = self._launch(train_step, feed, pause)
            statuses = self._finish(running, feed, progress)
            running = following
        return statuses + self._finish(running, feed, progress)

    def _save_what_is_due(self, statuses: list[WorkerStatus]) -> None:
        """Writes what needs the state. The step's record has been written.

        The order matters after a kill: a checkpoint vouches for the records before it, and an
        evaluation for its checkpoint.
        """
        cadence = self._cadence
        if self._recorder and cadence.are_histograms_due(self.step):
            self._recorder.add_histograms(self._checkpoint())
        if cadence.is_checkpoint_due(self.step) or _any_wants_checkpoint(statuses):
            self._save()

    def _stop_if_asked(self, statuses: list[WorkerStatus]) -> int:
        """Saves if any worker has to stop. Returns its signal, or raises its failure."""
        signal = max((status.signal for status in statuses), default=0)
        failure = next((status.failure for status in statuses if status.failure), None)
        if signal or failure:
            self._save()
        if signal or not failure:
            return signal
        self._cluster.together(self._recorder.wait_for_save if self._recorder else lambda: None)
        raise RunError(f"{failure} The same command continues from step {self.step}.")

    def _save(self) -> None:
        if self._recorder and self.step != self._saved_step:
            self._recorder.save(self._checkpoint())
            self._saved_step = self.step

    def _reserve(self, feed: Feed, count: int) -> int:
        """Waits for the batches of `count` steps, and returns how many of these steps can run.

        It also waits for those that launching these would promise to the other workers. So a
        worker whose data fails can still say so in time, and all stop at a clean step.
        """
        steps_left = self._schedule.steps - self.step
        return min(count, feed.reserve(min(count + self._promised_steps, steps_left)))

    def _launch(self, train_step: Step, feed: Feed, pause: int) -> _Call:
        """Starts up to `train.steps_per_call` steps, and does not wait for them."""
        last = min(pause, self._cadence.next_record(self.step))
        count = self._reserve(feed, min(self._config.train.steps_per_call, last - self.step))
        steps = range(self.step + 1, self.step + count + 1)
        batches = [feed.take() for _ in steps]
        wants_checkpoint = self._wants_checkpoint(feed)
        inputs = []
        for step, batch in zip(steps, batches, strict=True):
            has_news = wants_checkpoint or any(source.replaced for source in batch.sources)
            momentum = self._bn_momentum(step) or 0.0
            inputs.append(StepInputs(self._learning_rate(step), momentum, has_news))
        self.step += count
        wait_for_outcomes = train_step.launch([batch.towers for batch in batches], inputs)
        return _Call(steps, batches, wait_for_outcomes)

    def _finish(self, call: _Call, feed: Feed, progress: Progress) -> list[WorkerStatus]:
        """Waits for a call's steps, reviews and logs them. Returns what the workers reported."""
        outcomes = call.wait_for_outcomes()
        reported = []
        for step, batch, outcome in zip(call.steps, call.batches, outcomes, strict=True):
            self._counters.add(outcome.scalars)
            # The flag rode on the step's all-reduce, so a quiet step costs no second exchange.
            if outcome.has_news or not outcome.applied or self._cluster.size == 1:
                statuses = self._cluster.gather(self._step_status(feed, batch, outcome))
                self._guards.review(step, int(self._schedule.consumed(step)), outcome, statuses)
                reported += statuses
        progress.advance(outcomes[-1].scalars, call.batches, self._cluster.size)
        if self._cadence.is_record_due(call.steps[-1]):
            self._log(call.steps[-1], progress)
        return reported

    def _status(self, feed: Feed) -> WorkerStatus:
        return WorkerStatus(
            # Before `wants_checkpoint`, so that a signal is never reported without it.
            signal=self._stop.signal,
            failure=feed.failure,
            wants_checkpoint=self._wants_checkpoint(feed),
        )

    def _step_status(self, feed: Feed, batch: Batch, outcome: Outcome) -> WorkerStatus:
        unreadable: dict[int, str] = {}
        for source in batch.sources:
            unreadable |= source.unreadable
        suspects = []
        for tower in outcome.failed_towers:
            suspects += batch.sources[tower].indices
        return dataclasses.replace(
            self._status(feed),
            replaced=sum(source.replaced for source in batch.sources),
            unreadable=unreadable,
            suspects=suspects,
        )

    def _wants_checkpoint(self, feed: Feed) -> bool:
        """Whether this worker has to stop, or `checkpoint.every_seconds` have passed."""
        if self._stop.is_set() or feed.failure:
            return True
        if self._recorder is None:
            return False
        self._recorder.raise_if_save_failed()
        return 0 < self._config.checkpoint.every_seconds <= self._recorder.seconds_since_save()

    def _learning_rate(self, step: int) -> float:
        """Returns the rate of a step. The schedule goes by the number of steps before it."""
        return float(self._schedule.learning_rate(step - 1))

    def _bn_momentum(self, step: int) -> float | None:
        """Returns a step's batch-norm momentum: the first layer's own, if the config sets none."""
        scheduled = self._schedule.bn_momentum(step - 1)
        if scheduled is not None:
            return float(scheduled)
        layers = list(self._setup.network.batch_norms.values())
        return layers[0].momentum if layers else None

    def _log(self, step: int, progress: Progress) -> None:
        record = {
            "step": step,
            "epoch": self._schedule.epoch(step),
            **self._counters.take_means(),
            **progress.take_speeds(),
            "lr": self._learning_rate(step),
            "bn_momentum": self._bn_momentum(step),
            "skipped": self._counters.skipped + self._counters.overflows,
            "unreadable": self._counters.unreadable,
            **self._schedule.shape(step - 1),
        }
        progress.show(record)
        self._watch.review(record)
        if self._recorder:
            self._recorder.add_record(record)

    def _checkpoint(self) -> Checkpoint:
        meta = {
            _COUNTERS: dataclasses.asdict(self._counters),
            "milestone": self._cadence.is_milestone(self.step),
            "epoch": self._schedule.epoch(self.step),
        }
        return Checkpoint(self.step, self._state.snapshot(), meta)

    def _evaluate(self) -> int:
        """Scores the current step. Returns the signal that cut that short, or 0.

        It can give way to a signal because the step is saved, and the next start scores it.
        """
        assert self._setup.evaluator
        evaluation = self._setup.evaluator.unless_stopped(self._checkpoint(), self._stop.is_set)
        if evaluation is None:
            return max(self._cluster.gather(self._stop.signal))
        if self._recorder:
            self._recorder.add_evaluation(evaluation)
        return 0

    def _evaluate_if_due(self) -> int:
        return self._evaluate() if self._cadence.is_evaluation_due(self.step) else 0

    def _evaluate_start_if_missed(self) -> int:
        """Scores the starting checkpoint, if a kill came between its save and its evaluation."""
        if self.step == 0 or not self._cadence.is_evaluation_due(self.step):
            return 0
        is_scored = self._recorder is not None and self._recorder.has_evaluation(self.step)
        if self._from_chief(is_scored):
            return 0
        log.info(f"Step {self.step} has not been evaluated yet.")
        return self._evaluate()

    def _from_chief(self, value: T) -> T:
        return self._cluster.gather(value)[0]


def _any_wants_checkpoint(statuses: list[WorkerStatus]) -> bool:
    return any(status.wants_checkpoint for status in statuses)
