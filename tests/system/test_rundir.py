import json
import math
import os

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tests.configs import make_config
from tests.helpers import column, records, saved_steps, state, train
from tftrain.errors import RunError
from tftrain.rundir import checkpoint, files, locks
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir
from tftrain.rundir.scoreboard import Scoreboard
from tftrain.rundir.store import CheckpointStore


def numbered(step):
    return Checkpoint(step, {"model/w": np.float32(step)})


def score(folder, step, value, **keys):
    """With a new scoreboard each time, as after a restart."""
    board = Scoreboard(RunDir(folder), make_config(**keys).eval)
    return board.add({"step": step, "score": value, "loss": value}, numbered(step))


def test_the_best_survives_restarts_worse_scores_and_nan(tmp_path):
    for step, value in enumerate([math.nan, 0.2, 0.9, 0.5, math.nan, 0.9], 1):
        score(tmp_path, step, value)
    assert state(tmp_path, "best") == {"model/w": 3}
    assert len(list(tmp_path.glob("best/*.index"))) == 1
    assert column(tmp_path, "best/score", "eval") == [None, 0.2, 0.9, 0.9, 0.9, 0.9]
    assert column(tmp_path, "best/loss", "eval")[-1] == 0.2
    assert score(tmp_path, 4, 1.0)["score"] == 0.5  # The step has its record already.


@pytest.mark.parametrize("keys", [{"eval__metric": "loss"}, {"eval__mode": "min"}])
def test_the_config_names_the_metric_and_its_direction(tmp_path, keys):
    for step, value in enumerate([0.5, 0.1, 0.9], 1):
        score(tmp_path, step, value, **keys)
    assert state(tmp_path, "best") == {"model/w": 2}


def test_a_swap_of_best_that_dies_halfway_leaves_the_old_one(tmp_path, monkeypatch):
    score(tmp_path, 1, 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(files, "write_versioned", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            score(tmp_path, 2, 0.9)
    assert checkpoint.read(tmp_path / "best").values == {"model/w": 1}
    score(tmp_path, 2, 0.9)
    assert checkpoint.read(tmp_path / "best").values == {"model/w": 2}


def test_a_line_cut_short_is_dropped(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/metrics.jsonl").write_text('{"step": 1}\n{"step": 2, "lo')
    Records(tmp_path / "train").append({"step": 2})
    assert records(tmp_path) == [{"step": 1}, {"step": 2}]


def test_retention_keeps_the_newest_and_milestones_for_good(tmp_path):
    keys = {"checkpoint__every": 1, "checkpoint__keep": 2}
    assert saved_steps(train(tmp_path, train__steps=9, checkpoint__milestone_every=3, **keys)) == [
        3,
        6,
        8,
        9,
    ]
    assert saved_steps(train(tmp_path, train__steps=12, **keys)) == [3, 6, 9, 11, 12]


def test_saves_follow_the_clock_too(tmp_path):
    train(tmp_path, checkpoint__every=0, checkpoint__every_seconds=1e-9, checkpoint__keep=0)
    assert saved_steps(tmp_path) == [1, 2, 3, 4, 5, 6]


def test_retention_waits_for_a_live_evaluator_only(tmp_path):
    store = CheckpointStore(RunDir(tmp_path))
    for step in range(1, 6):
        store.add(numbered(step))
    with locks.watching(tmp_path / "eval"):
        score(tmp_path, 2, 0.5)
        store.prune(keep=1)
        assert store.steps() == [1, 3, 4, 5]
        os.utime(tmp_path / "eval/.heartbeat", (0, 0))  # It holds its lock, but is frozen.
        store.prune(keep=3)
        assert store.steps() == [3, 4, 5]
        os.utime(tmp_path / "eval/.heartbeat")
    store.prune(keep=1)
    assert store.steps() == [5]


def test_a_full_disk_is_reported_and_loses_nothing(tmp_path, monkeypatch):
    train(tmp_path, checkpoint__keep=1)
    sync = files.sync

    def full(path):
        if path.name.startswith("variables"):
            raise OSError(28, "No space left on device")
        sync(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "sync", full)
        with pytest.raises(RunError, match="No space left on device"):
            train(tmp_path, checkpoint__keep=1, checkpoint__every=1, train__steps=50)
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["00000006"]
    assert column(train(tmp_path, train__steps=9), "step") == list(range(1, 10))


def test_records_events_and_the_config_are_written(tmp_path):
    each = column(train(tmp_path / "each", train__steps=5), "loss")
    run = train(tmp_path / "run", train__steps=5, log__every=2, eval__every=2, data__eval="<b>*x*")
    assert column(run, "loss") == pytest.approx([np.mean(each[:2]), np.mean(each[2:4]), each[4]])
    assert {"lr", "bn_momentum", "grad_norm", "examples_per_second", "input_wait"} < set(
        records(run)[0]
    )
    assert column(run, "epoch", "eval") == [0.8, 1.6, 2.0]
    for folder, name in (("eval", "top1"), ("train", "loss")):
        events = EventAccumulator(str(run / folder)).Reload()
        curve = {e.step: make_ndarray(e.tensor_proto).item() for e in events.Tensors(name)}
        assert curve == pytest.approx(dict(zip([2, 4, 5], column(run, name, folder), strict=True)))
    text = make_ndarray(events.Tensors("config")[0].tensor_proto).item().decode()
    assert all(line.startswith("    ") for line in text.splitlines())  # A code block.
    assert json.loads(text)["config"]["data"]["eval"] == "<b>*x*"
    # 5 x 6 and 6 x 3 weights, 9 biases, 12 in batch norm.
    assert "69 trainable and 0 frozen parameters; 48 multiply-adds" in (run / "log.txt").read_text()
