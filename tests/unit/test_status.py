"""`tftrain status`, on run directories that are made by hand and on those of a release."""

import errno
import fcntl
import re
import shutil
import subprocess
import sys

import pytest

from tests.configs import ROOT, make_config
from tftrain import InputError, console, status
from tftrain.rundir import locks
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir, RunManifest


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_run(name, saved=40, scores=(0.5, 0.75), **keys):
    """Makes a run of 100 steps, which takes 2 s a step and has logged step 50."""
    config = make_config("image/small", **{"eval__every": 20, "train__batch_size": 32} | keys)
    run = RunDir(name)
    run.checkpoint_folder(saved).mkdir(parents=True)
    run.write(RunManifest(config.to_dict(), classes=[], steps=100, splits={}))
    for step, speed in ((30, 1), (40, 16), (50, 16)):
        Records(run.train).append({"step": step, "examples_per_second": speed})
    for number, score in enumerate(scores, 1):
        Records(run.eval).append({"step": 20 * number, "score": score, "top1": score})
    return run


def rows(capsys, *paths):
    assert status.main(paths) == 0
    _, *lines = capsys.readouterr().out.splitlines()
    return [re.split(r"  +", line) for line in lines]


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_each_state_with_its_step_best_score_and_time_left(capsys):
    live = make_run("live")
    make_run("killed")
    make_run("finished", saved=100, scores=(0.1, 0.2, 0.9, 0.3, 0.4))
    make_run("unscored", saved=100, scores=())
    make_run("early", scores=(0.5, 0.5), eval__patience=1)
    with pytest.raises(InputError), console.log_file() as log_file:
        log_file.open(make_run("failed").log)
        raise InputError("An error\nof two lines.")
    with locks.trainer_lock(live.path):
        table = rows(capsys, "live", "killed", "finished", "unscored", "early", "failed")
    assert [row[:5] for row in table] == [
        ["live", "training", "50/100", "step 40 (top1 0.75)", "01:40"],
        ["killed", "stopped", "40/100", "step 40 (top1 0.75)", "02:00"],
        ["finished", "finished", "100/100", "step 60 (top1 0.9)", "-"],
        ["unscored", "stopped", "100/100", "-", "00:00"],
        ["early", "ended early", "40/100", "step 20 (top1 0.5)", "-"],
        ["failed", "failed", "40/100", "step 40 (top1 0.75)", "02:00"],
    ]


def test_it_writes_nothing_and_leaves_a_trainer_its_lock(tmp_path, capsys):
    live = make_run("live")
    make_run("idle")
    with locks.trainer_lock(live.path):
        before = snapshot(tmp_path)
        rows(capsys, "live", "idle")
        assert snapshot(tmp_path) == before
        assert locks.is_training(live.path)
    assert rows(capsys, "live")[0][1] == "stopped"


def test_without_flock_a_marker_is_reported_and_left(capsys, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOSYS, "")

    marker = make_run("run").path / ".trainer.lock"
    marker.touch()
    monkeypatch.setattr(fcntl, "flock", flock)
    assert rows(capsys, "run")[0][1] == "locked"
    assert marker.exists()


def test_a_record_that_is_half_written_is_left_out(capsys):
    run = make_run("run")
    for folder in (run.train, run.eval):
        with Records(folder).path.open("a") as file:
            file.write('{"step": 60, "score": 0.9')
    with locks.trainer_lock(run.path):
        assert rows(capsys, "run")[0][2:4] == ["50/100", "step 40 (top1 0.75)"]


def test_only_the_keys_that_differ_are_shown_and_text_stays_text(capsys):
    long = "/" + "deep/" * 30
    make_run("a\n\x1b[2J", seed=1, init__weights=f"{long}first{long}")
    make_run("b", seed=2, init__weights=f"{long}\x1b[31m\r{long}")
    first, second = rows(capsys, "a\n\x1b[2J", "b")
    assert first[0] == r"a\n\x1b[2J"
    assert first[5] == "init.weights=...p/deep/deep/first/deep/deep/deep/deep/de... seed=1"
    assert second[5] == r"init.weights='...p/deep/deep/\x1b[31m\r/deep/deep/deep/deep/d...' seed=2"


def test_what_is_no_run_is_skipped_with_a_note(tmp_path, capsys):
    make_run("run")
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").touch()
    make_run("foreign").config_file.write_text('{"model_type": "bert"}')
    make_run("odd").write(RunManifest({}, classes=[], steps=1, splits={}))
    others = ["empty", "notes.txt", "foreign", "odd", "absent"]
    assert status.main([*others, "run"]) == 0
    output = capsys.readouterr()
    assert len(output.out.splitlines()) == 2
    assert len(output.err.splitlines()) == output.err.count("Skipped: ") == len(others)
    with pytest.raises(InputError, match="None of these is a run"):
        status.main(others)


def test_a_releases_runs_need_neither_tensorflow_nor_the_users_code(tmp_path):
    for task in ("own", "image"):
        shutil.unpack_archive(ROOT / f"tests/release/v1/{task}.tar.xz", task, filter="data")
    make_run("today")
    shutil.copy(ROOT / "tests/release/v1/rings.py", tmp_path)
    command = [sys.executable, "-X", "importtime", "-m", "tftrain", "status"]
    result = subprocess.run(
        [*command, "own/run", "image/run", "today"],
        env={"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert not re.search(r"\| +(tensorflow|keras|rings)$", result.stderr, re.MULTILINE)
    assert re.search(
        r"^own/run +stopped +2/\d+ +step 2 .* task=rings:", result.stdout, re.MULTILINE
    )
    assert "eval.patience" not in result.stdout  # The release had no such key.
