"""Runs and exports that a release wrote work today, and give the results that they gave then.

tools/pin_release.py made the archives in v1/, and describes what they hold. Never make them again
to get a test to pass: users hold such files too.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from ml_collections import ConfigDict

from tests.helpers import command, evaluate, records, run_script, state
from tftrain import api

RELEASE = Path(__file__).parent / "v1"
TASKS = ("video", "action", "image", "reid", "lidar", "points", "own")
TIMINGS = ("examples_per_second", "input_wait", "seconds")
# Processors round differently. Another example, mask or rate changes far more than this.
TOLERANCE = 1e-3

LOAD_KERAS_EXPORT = """
import sys
import numpy as np
from tftrain import api

assert not any(name.startswith("tftrain.layers") for name in sys.modules)
model = api.load_model(folder / "model.keras")
inputs = list(np.load(folder / "inputs.npz").values())
outputs = model(inputs if len(inputs) > 1 else inputs[0])
named_outputs = outputs if isinstance(outputs, dict) else {"output": outputs}
np.savez(folder / "keras_outputs.npz", **named_outputs)
"""


@pytest.fixture(params=TASKS)
def stored(request, tmp_path, monkeypatch):
    """A folder with one task's archive unpacked, so its run and its data have both moved."""
    shutil.unpack_archive(RELEASE / f"{request.param}.tar.xz", tmp_path, filter="data")
    # The own task's recipe and module are found in the folder where its command starts.
    shutil.copy(RELEASE / "rings.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(RELEASE)
    return tmp_path


def read_json(path):
    return json.loads(path.read_text())


def read_records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def assert_close(found, expected, where):
    """Compares nested JSON values. A dict may have gained fields since the release."""
    if isinstance(expected, dict):
        for name in expected:
            if name not in TIMINGS:
                assert name in found, where
                assert_close(found[name], expected[name], f"{where}, {name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for index in range(len(expected)):
            assert_close(found[index], expected[index], f"{where}, item {index}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=TOLERANCE, abs=TOLERANCE / 10), where
    else:
        assert found == expected, where


def assert_close_arrays(found, expected):
    for name in expected:
        assert found[name].dtype == expected[name].dtype, name
        assert_close(np.asarray(found[name]).tolist(), expected[name].tolist(), name)


def read_words(path):
    """Returns the fields of a CSV or a KITTI file, with each decimal number as a float."""
    words = re.split(r"[,\s]+", path.read_text())
    return [float(word) if re.fullmatch(r"-?\d+\.\d+(e-\d+)?", word) else word for word in words]


def assert_close_files(found, expected):
    """Compares a file of predictions with the release's, or a folder of them."""
    if expected.is_dir():
        for path in expected.iterdir():
            assert_close_files(found / path.name, path)
    elif expected.suffix == ".json":
        assert_close(read_json(found), read_json(expected), found.name)
    elif expected.suffix == ".npz":
        assert_close_arrays(np.load(found), np.load(expected))
    else:
        assert_close(read_words(found), read_words(expected), found.name)


def test_the_command_that_started_a_run_resumes_it(stored, capsys):
    run = stored / "run"
    flags = read_json(stored / "commands.json")["train"]
    assert not command("train", run, *flags, "--devices=cpu:1", data__root=stored / "data")
    assert "Resuming from step 2" in capsys.readouterr().out
    for folder in ("train", "eval"):
        expected = read_records(stored / f"expected/{folder}.jsonl")
        assert_close(records(run, folder), expected, f"{folder} records")
    assert sorted(state(run, 4)) == read_json(stored / "expected/variables.json")


def test_evaluate_gives_the_released_record_and_predictions(stored):
    run = stored / "run"
    # Under a name of its own, since a step that has a record keeps it.
    evaluate(run, "--name=today", "--predictions=predictions", data__root=stored / "data")
    expected = read_records(stored / "expected/eval.jsonl")[:1]
    assert_close(records(run, "eval-today"), expected, "eval records")
    assert_close_files(stored / "predictions", stored / "expected/predictions")


def test_predict_gives_the_released_answers(stored):
    commands = read_json(stored / "commands.json")
    output = commands["output"]
    files = [f"--input=data/{commands['input']}", f"--output={output}"]
    assert not command("predict", stored / "run", *files, "--devices=cpu:1")
    assert_close_files(stored / output, stored / "expected" / output)


def test_a_new_export_serves_what_the_released_one_did(stored):
    # An own task's export takes the shapes of its inputs from the data.
    assert not command("export", stored / "run", "--output=saved", data__root=stored / "data")
    saved_model = tf.saved_model.load("saved")
    serve = saved_model.signatures["serving_default"]
    inputs = dict(np.load(stored / "inputs.npz"))
    inputs.pop("real", None)  # Only the bare Keras model of `action` takes this mask.
    assert_close_arrays(serve(**inputs), np.load(stored / "expected/served_outputs.npz"))


def test_a_keras_export_loads_in_a_process_that_has_imported_no_layer(stored):
    run_script(LOAD_KERAS_EXPORT, folder=stored)
    assert_close_files(stored / "keras_outputs.npz", stored / "expected/keras_outputs.npz")


@pytest.mark.parametrize("source", ["run", "model.keras"])
def test_a_warm_start_takes_every_weight(stored, source):
    # A run gives its latest checkpoint, and the export was made from the best one.
    checkpoint = state(stored / "run", 2 if source == "run" else "best")
    expected = {}
    for section in ("model/", "average/", "precise_bn/"):
        for name in checkpoint:
            if name.startswith(section):
                expected[name.removeprefix(section)] = checkpoint[name]

    # One step that changes nothing, from other initial weights. Training only the head is quicker.
    head = next(name for name in sorted(expected) if re.match(r"head|embedding|dense_1", name))
    overrides = {
        "init.weights": stored / source,
        "data.root": stored / "data",
        "seed": 1,
        "train.steps": 1,
        "train.trainable": head,
        "optimizer.lr": 0,
        "bn.frozen": True,
        "eval.every": 0,
    }
    config = ConfigDict(read_json(stored / "run/config.json")["config"])
    api.train(config, stored / "new", overrides, devices="cpu:1")
    weights = state(stored / "new")
    for name in expected:
        np.testing.assert_array_equal(weights[f"model/{name}"], expected[name], name)
