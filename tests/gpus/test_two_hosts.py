"""A run on two hosts of two simulated GPUs each."""

import pytest
from launch_workers import tf_configs

from simulation import gpus, jobs
from tests.configs import TOY
from tests.gpus.calls import result, start
from tests.helpers import column, saved_steps
from tftrain import api
from tftrain.errors import RunError

NCCL_SYSTEM_ERROR = 2
# Gradients or batches of this size would show, if they passed through the host or another GPU.
LARGE = {
    "model.hidden": 512,
    "data.examples": 1024,
    "train.batch_size": 1024,
    "train.tower_size": 256,
    "eval.batch_size": 2,
}


def train_with_failing_nccl(workdir):
    gpus.settings().nccl_result = NCCL_SYSTEM_ERROR
    api.train(TOY, workdir, {"train.steps": 9})


def test_hosts_use_nccl_through_a_resume_and_explain_its_failure(new_host, tmp_path):
    first, second = tf_configs(2)
    with (
        new_host(TF_CONFIG=first, SIMULATED_HOST="0") as chief,
        new_host(TF_CONFIG=second, SIMULATED_HOST="1") as worker,
    ):
        for steps in (3, 6):
            keys = {"train.steps": steps, "eval.every": 3, **LARGE}
            runs = [start(host, jobs.train, TOY, tmp_path, keys, 2) for host in (chief, worker)]
            for seen in map(result, runs):
                assert seen["faults"] == []
                assert seen["per_step"]["all_reduces"] == 1
        assert saved_steps(tmp_path) == [3, 6]
        assert column(tmp_path, "examples", "eval") == [10, 10]
        assert len(set((tmp_path / ".trainer.gpus").read_text().split())) == 4

        failing = tmp_path / "failing"
        for run in [start(host, train_with_failing_nccl, failing) for host in (chief, worker)]:
            with pytest.raises(RunError, match="tftrain doctor"):
                result(run)
