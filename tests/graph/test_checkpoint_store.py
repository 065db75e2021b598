"""Saving and pruning checkpoints, with no training."""

import contextlib
import itertools
import os

import numpy as np
import pytest

from tftrain.errors import InputError, RunError
from tftrain.rundir import checkpoint, locks
from tftrain.rundir.checkpoint import Checkpoint, DamagedCheckpointError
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


def test_no_flipped_bit_in_meta_json_goes_unnoticed(store):
    store.add(Checkpoint(100, {"model/w": np.float32(1)}, {"epoch": 1.5, "tally": {"skipped": 2}}))
    folder = store.folder(100)
    meta = checkpoint.read_meta(folder)
    written = (folder / "meta.json").read_bytes()
    for position, bit in itertools.product(range(len(written)), (1, 4, 128)):
        flipped = bytearray(written)
        flipped[position] ^= bit
        (folder / "meta.json").write_bytes(flipped)
        with contextlib.suppress(DamagedCheckpointError, InputError):  # Or a newer format.
            assert checkpoint.read(folder).meta == meta


def test_without_a_checksum_the_step_must_be_that_of_the_folder(store):
    for path in store.folder(5).parent.glob("*/*.meta-sha256"):
        path.unlink()
    path = store.folder(5) / "meta.json"
    path.write_text(path.read_text().replace('"step": 5', '"step": 7'))
    assert store.read().step == 4


def test_retention_keeps_what_may_be_a_milestone(store):
    (store.folder(2) / "meta.json").write_text("")
    store.prune(keep=1)
    assert store.steps() == [2, 5]


def test_a_state_that_overflowed_is_not_saved_and_displaces_nothing(store):
    with contextlib.closing(BackgroundSaver(store, keep=1)) as saver:
        saver.save(Checkpoint(6, {"model/w": np.float32(np.inf)}))
        with pytest.raises(RunError, match="Step 6 was not saved, because model/w overflowed"):
            saver.wait()
    assert store.steps() == [1, 2, 3, 4, 5]
