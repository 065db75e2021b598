"""Scripts that build their model first and then call `api.fit`, each in a process of its own."""

import contextlib
import functools
import shlex
import signal
import sys

import keras
import numpy as np
from launch_workers import tf_configs

from tests import fitted
from tests.helpers import assert_same_state, column, command, exit_status, script, state
from tests.system.test_docs import blocks
from tftrain import api

# Goes before the manual's script, whose call names no devices.
ON_TWO_DEVICES = """
import functools, os, signal
from tftrain import api

def kill_in_the_fourth_epoch(record):
    if {kills} and record["epoch"] > 3.5:
        os.kill(os.getpid(), signal.SIGKILL)

api.fit = functools.partial(api.fit, devices="cpu:2", callbacks=[kill_in_the_fourth_epoch])
"""

ON_TWO_HOSTS = """
import tensorflow as tf
from tests import fitted
from tftrain import api

model = fitted.words_classifier()
stream = tf.data.Dataset.from_tensor_slices(fitted.reviews()).shuffle(16, seed=1)
api.fit(model, stream, fitted.reviews(), workdir=workdir, overrides=overrides)
model.save_weights(weights)
"""


def test_the_manuals_script_moves_over_by_one_line_and_survives_a_kill(tmp_path, monkeypatch):
    plain, call, afterwards, _ = blocks("docs/fit.md", "python")
    (old_call,) = [line for line in plain.splitlines() if line.startswith("model.fit")]
    assert len(call.splitlines()) == 1
    assert f"# {old_call}\n{call}" in blocks("README.md", "python")[0]
    moved = plain.replace(old_call, call)

    killed = tmp_path / "killed"
    killed.mkdir()
    for kills, status in [(True, -signal.SIGKILL), (False, 0)]:
        with script(ON_TWO_DEVICES.format(kills=kills) + moved, killed) as child:
            assert exit_status(child) == status, child.output.read_text()
    assert "Resuming from step" in child.output.read_text()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "fit", functools.partial(api.fit, devices="cpu:2"))
    unbroken = {}
    exec(moved + afterwards, unbroken)
    resumed = keras.saving.load_model(killed / "circle.keras")
    for mine, theirs in zip(resumed.get_weights(), unbroken["model"].get_weights(), strict=True):
        np.testing.assert_array_equal(mine, theirs)
    assert column(tmp_path / "runs/circle", "accuracy", "eval")[-1] > 0.95
    assert np.array_equal(unbroken["outputs"][:, 0] > 0.5, unbroken["y"][:3])


def test_the_manuals_module_trains_from_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "circle.py").write_text(blocks("docs/fit.md", "python")[-1])
    (tmp_path / "circle.flags").write_text(blocks("docs/fit.md", "text")[0])
    for line in blocks("docs/fit.md", "sh")[0].splitlines():
        _, _, module, *flags = shlex.split(line, comments=True)
        name = module.removeprefix("tftrain.")
        assert not command(name, "", *flags, **({"train__steps": 300} if name == "train" else {}))
    del sys.modules["circle"]
    assert column(tmp_path / "runs/flags", "accuracy", "eval")[-1] > 0.8


def test_a_model_that_was_built_before_the_hosts_met_trains_on_both(tmp_path):
    overrides = {"train.batch_size": 8, "train.tower_size": 4, "train.epochs": 2}
    with contextlib.ExitStack() as stack:
        children = []
        for number, tf_config in enumerate(tf_configs(2)):
            names = {"workdir": "hosts", "overrides": overrides, "weights": f"{number}.weights.h5"}
            child = script(ON_TWO_HOSTS, tmp_path, {"TF_CONFIG": tf_config}, **names)
            children.append(stack.enter_context(child))
        alone = {"workdir": tmp_path / "alone", "weights": tmp_path / "alone.weights.h5"}
        alone["overrides"] = overrides
        exec(ON_TWO_HOSTS, alone)
        for child in children:
            assert exit_status(child) == 0, child.output.read_text()
    assert_same_state(state(tmp_path / "hosts"), state(tmp_path / "alone"))
    second = fitted.words_classifier()
    second.optimizer.build(second.trainable_weights)
    second.load_weights(tmp_path / "1.weights.h5")
    np.testing.assert_array_equal(second.get_weights()[0], alone["model"].get_weights()[0])
