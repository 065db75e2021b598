"""The rule of `eval.patience`, on records alone."""

import pytest

from tftrain.rundir import gpu_claims
from tftrain.rundir.early_stopping import EarlyStopping
from tftrain.rundir.ranking import Ranking
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir, RunManifest


def ends(scores, name="top1", patience=2):
    """Returns the steps at which a run that evaluates every ten steps would end."""
    records = {step: {"step": step, "score": value, name: value} for step, value in scores.items()}
    rule = EarlyStopping(patience, interval=10, ranking=Ranking("score", "auto"))
    return [step for step in range(0, 100, 5) if rule.ends_at(step, records)]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({10: 1, 20: 2, 30: 3}, []),
        ({10: 3, 20: 2, 30: 1}, [30]),
        ({10: 2, 20: 1, 30: 3, 40: 1, 50: 2}, [50]),
        ({10: 1, 20: 1, 30: 1}, [30]),
        ({10: 1, 20: None, 30: None}, [30]),
        ({10: None, 20: None}, [20]),
        ({30: 1, 10: 1, 20: 1, 40: 2}, [30]),
    ],
)
def test_it_counts_the_evaluations_since_the_first_best(scores, expected):
    assert ends(scores) == expected


def test_the_metrics_direction_holds():
    assert ends({10: 3, 20: 2, 30: 1}, "loss") == []
    assert ends({10: 1, 20: 2, 30: 3}, "loss") == [30]


def test_a_daemons_records_between_the_trainers_do_not_count():
    assert ends({10: 2, 15: 1, 20: 1, 25: 9, 30: 1}) == [30]


def test_a_patience_of_zero_never_ends_the_run():
    assert ends({10: 3, 20: 2, 30: 1}, patience=0) == []


def test_a_run_that_has_ended_early_gives_up_its_gpus(tmp_path):
    run = RunDir(tmp_path)
    settings = {"every": 1, "patience": 1, "metric": "score", "mode": "max"}
    run.write(RunManifest({"task": "image", "eval": settings}, classes=[], steps=9, splits={}))
    gpu_claims.write(run, ["a"])
    for step, reserved in ((1, ["a"]), (2, [])):
        run.checkpoint_folder(step).mkdir(parents=True)
        Records(run.eval).append({"step": step, "score": 0.5})
        assert gpu_claims.reserved(run) == reserved
