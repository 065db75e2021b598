"""Saving and pruning checkpoints, with no training."""

import contextlib
import os

import numpy as np
import pytest

from tftrain.errors import RunError
from tftrain.rundir import locks
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import BackgroundSaver, CheckpointStore


@pytest.fixture
def store(tmp_path):
    """A store with the steps 1 to 5."""
    store = CheckpointStore(RunDir(tmp_path))
    for step in range(1, 6):
        store.add(Checkpoint(step, {"model/w": np.float32(step)}))
    return store


def test_retention_waits_for_a_live_evaluator_only(store, tmp_path):
    with locks.watching(tmp_path / "eval"):
        Records(tmp_path / "eval").append({"step": 2})
        store.prune(keep=1)
        assert store.steps() == [1, 3, 4, 5]
    store.prune(keep=1)
    assert store.steps() == [5]


def test_retention_does_not_wait_for_a_frozen_evaluator(store, tmp_path):
    with locks.watching(tmp_path / "eval"):
        os.utime(tmp_path / "eval/.heartbeat", (0, 0))  # It holds its lock, but has fallen silent.
        store.prune(keep=3)
    assert store.steps() == [3, 4, 5]


def test_a_state_that_overflowed_is_not_saved_and_displaces_nothing(store):
    with contextlib.closing(BackgroundSaver(store, keep=1)) as saver:
        saver.save(Checkpoint(6, {"model/w": np.float32(np.inf)}))
        with pytest.raises(RunError, match="Step 6 was not saved, because model/w overflowed"):
            saver.wait()
    assert store.steps() == [1, 2, 3, 4, 5]
