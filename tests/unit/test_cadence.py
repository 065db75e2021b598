"""After which steps a run of ten logs, saves, evaluates and pauses."""

from tests.configs import as_overrides
from tftrain import config
from tftrain.engine.training.cadence import Cadence

LAST_STEP = 10


def make_cadence(**keys):
    never = {"log__every": 100, "checkpoint__every": 0, "eval__every": 0}
    resolved = config.resolve(
        {"task": "image", "train.steps": LAST_STEP}, as_overrides(never | keys)
    )
    return Cadence(resolved, LAST_STEP)


def steps_where(is_due):
    return [step for step in range(1, LAST_STEP + 1) if is_due(step)]


def pauses(cadence):
    steps = [cadence.next_pause(0)]
    while steps[-1] < LAST_STEP:
        steps.append(cadence.next_pause(steps[-1]))
    return steps


def test_without_intervals_only_the_last_step_is_logged_and_saved():
    cadence = make_cadence()
    assert steps_where(cadence.is_record_due) == [10]
    assert steps_where(cadence.is_checkpoint_due) == [10]
    assert steps_where(cadence.is_evaluation_due) == []
    assert steps_where(cadence.are_histograms_due) == []
    assert steps_where(cadence.is_profiled) == []
    assert pauses(cadence) == [10]


def test_evaluations_and_milestones_are_saved_too():
    cadence = make_cadence(checkpoint__every=7, checkpoint__milestone_every=4, eval__every=3)
    assert steps_where(cadence.is_evaluation_due) == [3, 6, 9, 10]
    assert steps_where(cadence.is_milestone) == [4, 8]
    assert steps_where(cadence.is_checkpoint_due) == [3, 4, 6, 7, 8, 9, 10]
    assert pauses(cadence) == [3, 4, 6, 7, 8, 9, 10]


def test_records_and_histograms_have_their_own_intervals():
    cadence = make_cadence(log__every=4, log__histogram_every=3)
    assert steps_where(cadence.is_record_due) == [4, 8, 10]
    assert steps_where(cadence.are_histograms_due) == [3, 6, 9]
    assert [cadence.next_record(step) for step in (0, 3, 4, 8)] == [4, 4, 8, 10]
    assert pauses(cadence) == [3, 6, 9, 10]


def test_the_run_pauses_on_both_sides_of_the_profiled_steps():
    cadence = make_cadence(log__profile="4,6")
    assert steps_where(cadence.is_profiled) == [4, 5, 6]
    assert pauses(cadence) == [3, 6, 10]
