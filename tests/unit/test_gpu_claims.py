"""Which GPUs a run's other processes leave to its trainer."""

import pytest

from tftrain.rundir import gpu_claims, locks
from tftrain.rundir.run import RunDir, RunManifest


@pytest.fixture
def run(tmp_path):
    run = RunDir(tmp_path)
    run.write(RunManifest({"task": "image"}, classes=[], steps=9, splits={}))
    gpu_claims.write(run, ["a", "b"])
    return run


def test_they_are_in_use_only_while_the_trainer_runs(run):
    assert gpu_claims.in_use(run) == []
    with locks.trainer_lock(run.path):
        assert gpu_claims.in_use(run) == ["a", "b"]


def test_they_stay_reserved_through_a_kill_until_the_last_step_is_saved(run):
    run.checkpoint_folder(8).mkdir(parents=True)
    assert gpu_claims.reserved(run) == ["a", "b"]
    run.checkpoint_folder(9).mkdir()
    assert gpu_claims.reserved(run) == []


def test_a_run_that_moves_to_the_cpu_gives_them_up(run):
    gpu_claims.write(run, [])
    assert gpu_claims.reserved(run) == []
