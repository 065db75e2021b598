"""Whole commands on two simulated GPUs."""

import functools
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from simulation import gpus, jobs
from simulation.observer import observing
from tests import fitted, toy
from tests.checkpoints import save_pretrained
from tests.configs import TOY, as_overrides
from tests.gpus.calls import call
from tests.helpers import column, command, saved_steps
from tests.steps import worked_task
from tests.towers import tiny_data
from tftrain import api
from tftrain.engine.distribute import nvidia
from tftrain.engine.training import trainer
from tftrain.engine.training.progress import Progress
from tftrain.rundir import gpu_claims
from tftrain.rundir.run import RunDir

SMALLER = {"points": {"data__points": 64}}
# Compiling is slow, so tools/simulate_gpus.py has the others. These have each kind of backbone.
COMPILED_HERE = ("action", "image", "points")


def small_keys(name, **keys):
    towers = {"train__batch_size": 8, "train__tower_size": 4, "eval__batch_size": 4}
    length = {"train__steps": 2, "eval__every": 2, "eval__pictures": False}
    data = {"data__root": tiny_data(name), "model__width": 2, **SMALLER.get(name, {})}
    return as_overrides(towers | length | data | keys)


@pytest.mark.parametrize("name", COMPILED_HERE)
def test_a_task_keeps_its_work_on_the_gpus_with_one_all_reduce_a_step(host, tmp_path, name):
    steps = 2 if name == "image" else 1  # A second step has a graph of its own.
    keys = small_keys(name, train__steps=steps)
    seen = call(host, jobs.train, f"{name}/small", tmp_path, keys, 2)
    assert seen["faults"] == []
    assert seen["per_step"]["all_reduces"] == 1
    assert column(tmp_path, "step", "eval") == [steps]


def test_a_transformer_is_fine_tuned_and_probed_on_the_gpus(host, tmp_path):
    weights = save_pretrained(tmp_path / "weights", "dinov2")
    keys = small_keys("image", init__weights=weights, train__steps=1)
    tuning = as_overrides({"model__stochastic_depth": 0.1, "train__cutmix": 1})
    seen = call(host, jobs.train, "image/small", tmp_path / "tuned", keys | tuning, 2)
    assert seen["faults"] == []
    assert seen["per_step"]["all_reduces"] == 1
    frozen = as_overrides({"train__trainable": "head", "data__views": 1})
    assert (
        call(host, jobs.train, "image/small", tmp_path / "probe", keys | frozen, 2)["faults"] == []
    )
    assert "Features for training: 8 of 8" in (tmp_path / "probe" / "log.txt").read_text()


def test_several_steps_in_a_call_leave_the_pixels_on_their_gpus(host, tmp_path):
    keys = small_keys("image", train__steps_per_call=2, train__batch_size=16)
    assert call(host, jobs.train, "image/small", tmp_path, keys, 2)["faults"] == []


def seconds_queued_whenever_a_step_is_read(workdir):
    queued = []
    advance = Progress.advance

    def note(*arguments):
        queued.append(gpus.seconds_queued())
        advance(*arguments)

    gpus.settings().product_seconds = 0.1
    try:
        with mock.patch.object(Progress, "advance", note):
            api.train(TOY, workdir, {"model.hidden": 512, "train.tower_size": 8})
    finally:
        gpus.settings().product_seconds = 0
    return queued


def test_the_gpus_have_the_next_step_while_the_host_reads_and_logs_one(host, tmp_path):
    *before_the_last, last = call(host, seconds_queued_whenever_a_step_is_read, tmp_path)
    assert column(tmp_path, "step") == [1, 2, 3, 4, 5, 6]
    assert np.median(before_the_last) > 0
    assert last == 0


def predict_with_keras(workdir):
    model = api.load_model(workdir)
    return model.predict(np.zeros((3, 5), np.float32), verbose=0).shape


def tf32_in_runs(folder):
    states = []
    for tf32 in (False, True):
        api.train(TOY, folder / str(tf32), {"train.steps": 1, "train.tf32": tf32}, devices="gpu:0")
        states.append(tf.config.experimental.tensor_float_32_execution_enabled())
    return states


def test_tf32_is_a_stated_choice_and_keras_can_run_the_loaded_model(host, tmp_path):
    assert call(host, tf32_in_runs, tmp_path) == [False, True]
    assert "1 GPU (float32, XLA" in (tmp_path / "False/log.txt").read_text()
    assert "1 GPU (float32, TF32, XLA" in (tmp_path / "True/log.txt").read_text()
    assert call(host, predict_with_keras, tmp_path / "True") == (3, 3)


def kernels_of_command(name, workdir, *flags):
    """Returns how many kernels a command launches."""
    before = gpus.counts()["kernels"]
    assert command(name, workdir, *flags) == 0
    return gpus.counts()["kernels"] - before


def test_a_run_resumes_and_is_evaluated_applied_and_exported(host, new_host, tmp_path):
    run = tmp_path / "run"
    keys = small_keys("image", eval__every=0, schedule__name="constant", schedule__warmup=0)
    flags = [f"--config.{name}={value}" for name, value in keys.items()]
    on_gpus = functools.partial(call, host, kernels_of_command)
    assert on_gpus("train", run, "--config=image/small", *flags)
    assert on_gpus("train", run, "--config.train.steps=3")
    assert saved_steps(run) == [2, 3]
    assert on_gpus("evaluate", run)
    assert column(run, "step", "eval") == [3]
    output = tmp_path / "predictions.csv"
    assert on_gpus("predict", run, f"--input={tiny_data('image') / 'val'}", f"--output={output}")
    assert output.read_text().startswith("file,")

    # As if the trainer had been killed at step 3 of 4.
    config = run / "config.json"
    config.write_text(config.read_text().replace('"steps": 3', '"steps": 4'))
    with new_host() as other:
        watch = ("--watch", "--timeout_seconds=0.01", "--poll_seconds=0.01")
        assert call(other, kernels_of_command, "evaluate", run, *watch) == 0
        assert "The run's trainer has all the GPUs" in other.output.read_text()
        assert sorted(column(run, "step", "eval")) == [2, 3]
        assert call(other, kernels_of_command, "export", run, f"--output={tmp_path / 'saved'}") == 0
    assert (tmp_path / "saved/saved_model.pb").exists()


class Counter(keras.Layer):
    def build(self, _shape):
        self.calls = self.add_weight((), "zeros", dtype="int32", trainable=False)

    def call(self, x):
        self.calls.assign_add(1)
        return x


def train_a_counter(workdir):
    """Returns the status, the GPUs that the run has claimed, and all that there are."""
    task = worked_task([1, 2], lambda: [Counter(), toy.weight()])
    status = trainer.train(task, RunDir(workdir), "gpu:0")
    return status, gpu_claims._read(RunDir(workdir)), nvidia.gpus()


def test_an_int32_weight_trains_and_the_run_claims_only_the_gpu_that_it_uses(host, tmp_path):
    status, claimed, (first, _) = call(host, train_a_counter, tmp_path)
    assert status == 0
    assert claimed == [first.uuid]


def fit_on_two_gpus(workdir):
    """Keras makes the model's variables, metrics and slots on the first GPU."""
    model = fitted.classifier(keras.optimizers.Nadam(global_clipnorm=1), noisy=True)
    with observing() as observed:
        overrides = {"train.batch_size": 16}
        api.fit(model, fitted.rows(), fitted.rows(16), workdir=workdir, overrides=overrides)
    return observed.summary(2), {each.value.device[-5:] for each in model.optimizer.variables}


def test_a_compiled_model_and_its_optimizer_stay_on_the_gpus(host, tmp_path):
    seen, devices_of_slots = call(host, fit_on_two_gpus, tmp_path)
    assert seen["faults"] == []
    assert seen["per_step"]["all_reduces"] == 1
    assert devices_of_slots == {"GPU:0"}
    assert column(tmp_path, "step", "eval") == [2]
