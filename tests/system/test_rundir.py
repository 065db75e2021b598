"""What a training run leaves in its directory."""

import errno
import json

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tests.helpers import column, records, saved_steps, train
from tftrain.errors import RunError
from tftrain.rundir import files

MARKUP = "<b>*x*"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Five steps, logged and evaluated after the steps 2, 4 and 5."""
    folder = tmp_path_factory.mktemp("run")
    return train(folder, train__steps=5, log__every=2, eval__every=2, data__eval=MARKUP)


def events(folder, tag):
    """Returns a tag's value at each step, as TensorBoard reads it."""
    tensors = EventAccumulator(str(folder)).Reload().Tensors(tag)
    return {event.step: make_ndarray(event.tensor_proto).item() for event in tensors}


def test_a_record_holds_the_mean_loss_since_the_one_before(run, tmp_path):
    losses = column(train(tmp_path, train__steps=5, log__every=1), "loss")
    means = [np.mean(losses[0:2]), np.mean(losses[2:4]), losses[4]]
    assert column(run, "loss") == pytest.approx(means)


def test_records_hold_the_rates_the_speed_and_the_epoch(run):
    fields = {"lr", "bn_momentum", "grad_norm", "examples_per_second", "input_wait"}
    assert fields < set(records(run)[0])
    assert column(run, "epoch", "eval") == [0.8, 1.6, 2.0]


@pytest.mark.parametrize(("folder", "name"), [("train", "loss"), ("eval", "top1")])
def test_tensorboard_shows_the_values_of_the_records(run, folder, name):
    recorded = dict(zip([2, 4, 5], column(run, name, folder), strict=True))
    assert events(run / folder, name) == pytest.approx(recorded)


def test_tensorboard_shows_the_config_as_a_code_block(run):
    text = events(run / "train", "config")[0].decode()
    assert all(line.startswith("    ") for line in text.splitlines())
    assert json.loads(text)["config"]["data"]["eval"] == MARKUP


def test_the_log_opens_with_the_plan_and_closes_with_the_results(run):
    log = (run / "log.txt").read_text()
    # 5 x 6 and 6 x 3 weights, 9 biases, 12 in batch norm.
    assert "69 trainable and 0 frozen parameters; 48 multiply-adds" in log
    assert "Last eval at step 5" in log
    assert "Best eval at step" in log


def test_meta_json_has_the_fields_of_the_first_release(run):
    meta = json.loads((run / "checkpoints/00000005/meta.json").read_text())
    assert meta == {
        "format_version": 1,
        "tally": {"skipped": 0, "overflows": 0, "unreadable": 0, "sums": {}, "counts": {}},
        "milestone": False,
        "epoch": 2.0,
        "step": 5,
        "prefix": "variables",
    }


def test_retention_keeps_the_newest_and_milestones_for_good(tmp_path):
    keys = {"checkpoint__every": 1, "checkpoint__keep": 2}
    train(tmp_path, train__steps=9, checkpoint__milestone_every=3, **keys)
    assert saved_steps(tmp_path) == [3, 6, 8, 9]
    train(tmp_path, train__steps=12, **keys)
    assert saved_steps(tmp_path) == [3, 6, 9, 11, 12]


def test_saves_follow_the_clock_too(tmp_path):
    train(tmp_path, checkpoint__every=0, checkpoint__every_seconds=1e-9, checkpoint__keep=0)
    assert saved_steps(tmp_path) == [1, 2, 3, 4, 5, 6]


def test_a_full_disk_is_reported_and_loses_nothing(tmp_path, monkeypatch):
    train(tmp_path, checkpoint__keep=1)
    sync = files.sync

    def sync_on_a_full_disk(path):
        if path.name.startswith("variables"):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "sync", sync_on_a_full_disk)
        with pytest.raises(RunError, match="No space left on device"):
            train(tmp_path, checkpoint__keep=1, checkpoint__every=1, train__steps=50)
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["00000006"]
    train(tmp_path, train__steps=9)
    assert column(tmp_path, "step") == list(range(1, 10))
