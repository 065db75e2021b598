"""After which steps a run logs, saves and evaluates."""

from ml_collections import ConfigDict


class Cadence:
    """Says what is due after a step. Steps are counted from 1, and an interval of 0 is never."""

    def __init__(self, config: ConfigDict, last_step: int) -> None:
        self._last_step = last_step
        self._log_every = config.log.every
        self._histogram_every = config.log.histogram_every
        self._eval_every = config.eval.every
        self._milestone_every = config.checkpoint.milestone_every
        # An evaluation needs its checkpoint.
        self._save_intervals = (config.checkpoint.every, self._milestone_every, self._eval_every)
        self._profiled_steps = range(0)
        if config.log.profile:
            first, last = config.log.profile
            self._profiled_steps = range(first, last + 1)

    def is_record_due(self, step: int) -> bool:
        """Whether the log gets a line and metrics.jsonl a record."""
        return step == self._last_step or _is_multiple(step, self._log_every)

    def are_histograms_due(self, step: int) -> bool:
        """Whether TensorBoard gets histograms of the weights."""
        return _is_multiple(step, self._histogram_every)

    def is_checkpoint_due(self, step: int) -> bool:
        """Whether the step is saved, whatever the clock says."""
        if step == self._last_step:
            return True
        return any(_is_multiple(step, interval) for interval in self._save_intervals)

    def is_milestone(self, step: int) -> bool:
        """Whether the step's checkpoint is kept for good."""
        return _is_multiple(step, self._milestone_every)

    def is_evaluation_due(self, step: int) -> bool:
        """Whether the trainer scores the step."""
        if not self._eval_every:
            return False
        return step == self._last_step or _is_multiple(step, self._eval_every)

    def is_profiled(self, step: int) -> bool:
        """Whether the profiler traces the step."""
        return step in self._profiled_steps

    def next_record(self, step: int) -> int:
        """Returns the next step after which a record is due."""
        return min(_next_multiple(step, self._log_every), self._last_step)

    def next_pause(self, step: int) -> int:
        """Returns the next step whose state is needed, or at which the profiler starts or stops."""
        pauses = [self._last_step]
        if self._profiled_steps:
            pauses += [self._profiled_steps[0] - 1, self._profiled_steps[-1]]
        intervals = (self._histogram_every, *self._save_intervals)
        pauses += [_next_multiple(step, interval) for interval in intervals if interval]
        return min(pause for pause in pauses if pause > step)


def _next_multiple(step: int, interval: int) -> int:
    return (step // interval + 1) * interval


def _is_multiple(step: int, interval: int) -> bool:
    return interval != 0 and step % interval == 0
