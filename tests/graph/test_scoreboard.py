"""The records of evaluations and the best checkpoint, with no training."""

import contextlib
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.configs import make_config
from tests.helpers import column, state
from tftrain.rundir import checkpoint, files
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.rundir.run import RunDir
from tftrain.rundir.scoreboard import Scoreboard


def add(workdir, step, value, settings=None):
    """Adds a record through a new scoreboard, as after a restart. The one weight is the step."""
    settings = settings or make_config().eval
    record = {"step": step, "score": value, "top1": value, "loss": value}
    with contextlib.closing(Scoreboard(RunDir(workdir), settings)) as scoreboard:
        return scoreboard.add(record, Checkpoint(step, {"model/w": np.float32(step)}))


def test_the_best_survives_restarts_worse_scores_and_nan(tmp_path):
    for step, value in enumerate([math.nan, 0.2, 0.9, 0.5, math.nan, 0.9], start=1):
        add(tmp_path, step, value)
    assert state(tmp_path, "best") == {"model/w": 3}
    assert len(list(tmp_path.glob("best/*.index"))) == 1
    assert column(tmp_path, "best/score", "eval") == [None, 0.2, 0.9, 0.9, 0.9, 0.9]
    assert column(tmp_path, "best/loss", "eval")[-1] == 0.2


def test_a_step_keeps_its_first_record(tmp_path):
    add(tmp_path, step=1, value=0.5)
    assert add(tmp_path, step=1, value=1.0)["score"] == 0.5
    assert column(tmp_path, "score", "eval") == [0.5]


def test_scoreboards_that_add_a_step_at_once_write_it_once(tmp_path):
    settings = make_config().eval
    with ThreadPoolExecutor(4) as threads:
        added = list(threads.map(lambda value: add(tmp_path, 1, value, settings), range(4)))
    (score,) = column(tmp_path, "score", "eval")
    assert [record["score"] for record in added] == [score] * 4


@pytest.mark.parametrize("keys", [{"eval__metric": "loss"}, {"eval__mode": "min"}])
def test_the_config_names_the_metric_and_its_direction(tmp_path, keys):
    settings = make_config(**keys).eval
    for step, value in enumerate([0.5, 0.1, 0.9], start=1):
        add(tmp_path, step, value, settings)
    assert state(tmp_path, "best") == {"model/w": 2}


def test_no_scalar_takes_the_tag_of_a_picture(tmp_path):
    record = {"step": 1, "examples": 9, "score": 0.5, "confusion": 0.5}
    pictures = dict.fromkeys(["examples", "confusion"], np.zeros((2, 2, 3), np.uint8))
    with contextlib.closing(Scoreboard(RunDir(tmp_path), make_config().eval)) as scoreboard:
        scoreboard.add(record, Checkpoint(1, {"model/w": np.float32(1)}), pictures)
    events = EventAccumulator(str(tmp_path / "eval")).Reload()
    assert set(events.PluginTagToContent("images")) == {"examples", "confusion"}
    assert {"examples_scored", "confusion_scored"} < set(events.PluginTagToContent("scalars"))


def test_a_swap_of_best_that_dies_halfway_leaves_the_old_one(tmp_path, monkeypatch):
    def die(path, fields):
        raise SystemExit

    add(tmp_path, step=1, value=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(files, "write_versioned", die)
        with pytest.raises(SystemExit):
            add(tmp_path, step=2, value=0.9)
    assert checkpoint.read(tmp_path / "best").values == {"model/w": 1}
    add(tmp_path, step=2, value=0.9)
    assert checkpoint.read(tmp_path / "best").values == {"model/w": 2}
