"""The records know the best step, whatever has become of best/."""

import contextlib
import shutil

import numpy as np
import pytest

from tests import toy
from tests.configs import make_config
from tests.helpers import column, disk_contents, state
from tftrain.engine.training.recorder import Recorder
from tftrain.errors import InputError, RunError
from tftrain.rundir.checkpoint import Checkpoint
from tftrain.rundir.examples import ScoredExamples
from tftrain.rundir.run import RunDir, RunManifest
from tftrain.rundir.scoreboard import Scoreboard
from tftrain.rundir.store import CheckpointStore

CONFIG = make_config()
MANIFEST = RunManifest(CONFIG.to_dict(), classes=[], steps=9, splits={})


def checkpoint_of(step):
    return Checkpoint(step, {"model/w": np.float32(step)})


def save_and_score(run, values, name="top1", settings=CONFIG.eval):
    with contextlib.closing(Scoreboard(run, settings)) as scoreboard:
        for step, value in values.items():
            CheckpointStore(run).add(checkpoint_of(step))
            scoreboard.add({"step": step, "score": value, name: value}, checkpoint_of(step))


def resume(run, step):
    recorder = Recorder(run, CONFIG, MANIFEST, checkpoint_of(step))
    recorder.close()
    return recorder


def best_step(run):
    return CheckpointStore(run).read("best").values["model/w"]


@pytest.fixture
def run(tmp_path):
    run = RunDir(tmp_path)
    run.write(MANIFEST)
    return run


def empty_meta(run):
    (run.best / "meta.json").write_text("")


def flip_a_bit(run):
    (path,) = run.best.glob("*.data-*")
    data = path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])


def remove(run):
    shutil.rmtree(run.best)


@pytest.mark.parametrize("damage", [empty_meta, flip_a_bit, remove])
def test_a_lost_best_is_read_and_restored_from_its_checkpoint(run, capsys, damage):
    save_and_score(run, {1: 0.93, 2: 0.5})
    damage(run)
    before = disk_contents(run.path)
    assert best_step(run) == 1
    assert "The best is step 1 (top1 0.93)" in capsys.readouterr().out
    assert disk_contents(run.path) == before
    save_and_score(run, {3: 0.842})
    assert state(run.path, "best") == {"model/w": 1}


@pytest.mark.parametrize("damage", [empty_meta, flip_a_bit])
def test_without_its_checkpoint_it_is_reported_and_no_worse_one_replaces_it(run, capsys, damage):
    save_and_score(run, {1: 0.93, 2: 0.5})
    damage(run)
    CheckpointStore(run).prune(keep=1)
    before = disk_contents(run.best)
    save_and_score(run, {3: 0.842})
    assert "The best is step 1" in capsys.readouterr().out
    assert disk_contents(run.best) == before
    with pytest.raises(RunError, match=r"step 1 \(top1 0.93\).*gone.*--checkpoint=3"):
        best_step(run)
    save_and_score(run, {4: 0.95})
    assert best_step(run) == 4


def test_a_run_with_no_finite_score_has_no_best(run):
    save_and_score(run, {1: np.nan})
    assert not CheckpointStore(run).has_best()
    with pytest.raises(InputError, match="no best"):
        best_step(run)


def test_a_stored_run_whose_best_was_its_worst_is_put_right(run):
    as_it_was = make_config(eval__mode="max").eval
    save_and_score(run, {1: 0.9, 2: 0.1, 3: 0.2, 4: 0.3}, "mse", as_it_was)
    assert best_step(run) == 2
    CheckpointStore(run).prune(keep=2)
    assert best_step(run) == 3  # The best that is left.
    resume(run, 4)
    assert state(run.path, "best") == {"model/w": 3}
    save_and_score(run, {5: 0.4}, "mse")
    assert column(run.path, "best/score", "eval")[-1] == 0.1


def test_a_resume_sets_aside_a_best_that_it_goes_back_on(run):
    save_and_score(run, {1: 0.5, 2: 0.4, 3: 0.9})
    shutil.rmtree(run.checkpoint_folder(3))
    resume(run, 2)
    assert state(run.path, "best") == {"model/w": 1}
    assert len(list(run.path.glob("best.abandoned-3-*/meta.json"))) == 1
    save_and_score(run, {3: 0.6})
    assert state(run.path, "best") == {"model/w": 3}


def test_a_best_that_a_kill_kept_from_the_records_still_counts(run):
    save_and_score(run, {1: 0.5, 2: 0.9})
    Scoreboard(run, CONFIG.eval).records.drop_after(1)
    save_and_score(run, {3: 0.7})
    assert best_step(run) == 2


def test_a_trainer_that_does_not_evaluate_still_notes_the_examples(run):
    recorder = resume(run, 0)
    fewer = toy.Toy(make_config(data__eval_examples=4))
    recorder.note_evaluation_split(toy.Toy(CONFIG), allow_changes=False)
    recorder.note_evaluation_split(fewer, allow_changes=False)
    assert ScoredExamples(run, run.eval).stored()["examples"] == 10
    recorder.note_evaluation_split(fewer, allow_changes=True)
    assert ScoredExamples(run, run.eval).stored()["examples"] == 4
