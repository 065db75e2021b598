"""Callbacks: what they get, what they cannot harm, and the manual's example for MLflow."""

import re
import shutil
import sys

import keras
import pytest

from tests.configs import ROOT, TOY
from tests.helpers import column, evaluate, records, train
from tftrain import InputError, api

SEEN = []
STOPPER = keras.callbacks.EarlyStopping()


def remember(record):
    SEEN.append(record)


class Killed(BaseException):
    """Ends a run as a kill would, since nothing catches it and nothing is saved."""


def of_kind(seen, kind):
    """Returns the last record of each step, without its kind."""
    by_step = {record["step"]: dict(record) for record in seen if record["kind"] == kind}
    for record in by_step.values():
        del record["kind"]
    return list(by_step.values())


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A run that dies in its first callback on step 4's evaluation, and what a later one saw."""
    run = tmp_path_factory.mktemp("watched")
    keys = {"eval.every": 4, "checkpoint.every": 2}
    seen = []

    def die(record):
        if record["kind"] == "eval":
            raise Killed

    def spoil(record):
        record.clear()
        raise ConnectionError("the server is down")

    with pytest.raises(Killed):
        api.train(TOY, run, keys, devices="cpu", callbacks=[die, seen.append])
    api.train(TOY, run, keys, devices="cpu", callbacks=[spoil, seen.append])
    return run, seen


def test_a_callback_gets_every_stored_record_through_a_kill_and_beside_a_bad_one(watched):
    run, seen = watched
    assert column(run, "step", "eval") == [4, 6]
    assert of_kind(seen, "train") == records(run)
    assert of_kind(seen, "eval") == records(run, "eval")
    assert [record["step"] for record in seen] == [1, 2, 3, 4, 4, 5, 6, 6]


def test_one_that_raises_gets_one_warning(watched):
    run, _ = watched
    warnings = re.findall(r"WARNING callbacks\[0\].*", (run / "log.txt").read_text())
    assert len(warnings) == 1
    assert warnings[0].endswith("ConnectionError on the eval record of step 4: the server is down")


def test_the_daemon_sends_the_records_that_it_makes_and_they_remain_the_runs_own(watched, tmp_path):
    run = shutil.copytree(watched[0], tmp_path / "run")
    SEEN.clear()
    evaluate(run, "--watch", log__callback=f"{__name__}:remember")
    assert column(run, "step", "eval") == [4, 6, 2]
    assert records(run, "eval")[-1] | {"kind": "eval"} == SEEN.pop()
    assert not SEEN


@pytest.mark.parametrize(
    ("callbacks", "reference", "message"),
    [
        ([STOPPER], "", r"callbacks\[0\] is the Keras callback EarlyStopping.*eval\.patience"),
        (STOPPER, "", "Keras callback EarlyStopping"),
        ([], f"{__name__}:STOPPER", "Keras callback EarlyStopping"),
        ([], "keras.callbacks:CSVLogger", "Keras callback CSVLogger"),
        ([], "no_such_module:log", "no module 'no_such_module'"),
        ([], "faulty_tracker:log", "importing it raised KeyError"),
        ([], "log", "module:function"),
        (print, "", "Pass a list of functions"),
        ([print, "log"], "", r"callbacks\[1\] is 'log'"),
        ([lambda step, logs: None], "", "must take one argument"),
    ],
)
def test_a_wrong_callback_is_refused_before_anything_is_written(
    tmp_path, monkeypatch, callbacks, reference, message
):
    (tmp_path / "faulty_tracker.py").write_text("{}['token']")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=message):
        api.train(TOY, tmp_path / "run", {"log.callback": reference}, callbacks=callbacks)
    assert not (tmp_path / "run").exists()


def test_the_manuals_mlflow_callback_continues_its_run_after_a_resume(tmp_path, monkeypatch):
    page = (ROOT / "docs/tensorboard.md").read_text()
    (tmp_path / "tracking.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    reference = re.findall(r"--config\.log\.callback=(\S+)", page)[-1]
    run = tmp_path / "run"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("RUN", str(run))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    import mlflow  # Only now, since it reads its settings as it loads.

    for steps in (2, 4):
        train(run, train__steps=steps, eval__every=2, log__callback=reference)
        mlflow.end_run()  # These two are what the end of a process does.
        del sys.modules["tracking"]

    client = mlflow.MlflowClient()
    (tracked,) = client.search_runs(["0"])
    for kind, name in (("train", "loss"), ("train", "loss/class"), ("eval", "top1")):
        key = f"{kind}.{name}".replace("/", ".")
        history = client.get_metric_history(tracked.info.run_id, key)
        expected = [(record["step"], record[name]) for record in records(run, kind)]
        assert [(point.step, point.value) for point in history] == expected
    assert "WARNING" not in (run / "log.txt").read_text()
