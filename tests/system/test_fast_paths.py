"""What makes a run faster or smaller must not change it."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf

from tests import toy
from tests.configs import ROOT, TOY, as_flags, make_config
from tests.helpers import (
    assert_same_state,
    column,
    exit_status,
    records,
    saved_steps,
    state,
    train,
    train_worked,
    wait_until,
)
from tests.system.test_cluster import workers
from tftrain import InputError
from tftrain.data import timing
from tftrain.engine.distribute.devices import Devices
from tftrain.engine.network import Network, specs_of
from tftrain.engine.step.tower import Tower
from tftrain.engine.training.plan import multiply_adds
from tftrain.errors import RunError
from tftrain.layers import placement
from tftrain.loading.batches import SEEDS, TowerLoader
from tftrain.loading.bottleneck import input_bottleneck_message
from tftrain.loading.processes import LoaderProcesses
from tftrain.tasks import make_task

KEYS = {"train__steps": 23, "log__every": 10, "optimizer__name": "adam", "schedule__name": "cosine"}
KEYS |= {"data__poisoned": 3, "data__broken": 5, "train__max_skipped": 99, "train__ema": 0.9}


def test_several_steps_per_call_and_copying_ahead_change_nothing(tmp_path, monkeypatch):
    plain = train(tmp_path / "plain", **KEYS)
    monkeypatch.setattr(Devices, "has_own_memory", True)
    fast = train(tmp_path / "fast", devices=2, train__steps_per_call=4, **KEYS)
    assert_same_state(state(fast), state(plain))
    for name in ("step", "loss", "lr", "skipped", "unreadable"):
        assert column(fast, name) == column(plain, name)
    assert column(fast, "skipped")[-1] > 0


def test_a_nan_is_reported_at_its_own_step_although_the_host_lags(tmp_path):
    messages = []
    for every, per_call in [(1, 1), (50, 4)]:
        keys = {"log__every": every, "train__steps_per_call": per_call, "train__steps": 50}
        with pytest.raises(RunError, match=r"point3\.txt") as caught:
            train(tmp_path / str(every), data__poisoned=3, data__examples=200, **keys)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_lagging_workers_save_by_the_clock_and_stop_at_one_step(tmp_path):
    keys = {"train__steps": 10**6, "log__every": 10**6, "checkpoint__every": 0}
    keys |= {"checkpoint__every_seconds": 0.2, "train__steps_per_call": 3}
    with workers(run := tmp_path / "run", run, **keys) as children:
        wait_until(lambda: len(saved_steps(run)) > 1)
        os.kill(children[1].pid, signal.SIGTERM)
        assert [exit_status(child) for child in children] == [128 + signal.SIGTERM] * 2
    last = saved_steps(run)[-1]
    assert_same_state(
        state(run), state(train(tmp_path / "alone", train__steps=last, log__every=99))
    )


@pytest.mark.parametrize("name", ["video", "action", "image", "reid", "lidar", "points"])
def test_a_loader_process_gives_the_same_tower(name):
    loader = TowerLoader(make_task(make_config(f"{name}/small")).open_split("train"), 0, 8, 8)
    here = loader(7, 0).arrays
    loader.run = pool = LoaderProcesses(loader.split, 1)
    assert_same_state(loader(7, 0).arrays, here)
    pool.close()


def test_loader_processes_end_with_a_killed_trainer(tmp_path):
    keys = {"data__processes": 2, "model__width": 2, "log__every": 1, "eval__every": 0}
    words = [sys.executable, "-m", "tftrain.train", "--config=image/small", f"--workdir={tmp_path}"]
    with subprocess.Popen(
        [*words, *as_flags(keys)], cwd=ROOT, stdout=subprocess.DEVNULL
    ) as trainer:
        wait_until(lambda: records(tmp_path))
        loaders = psutil.Process(trainer.pid).children()
        trainer.kill()

    def is_alive(child):
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() != psutil.STATUS_ZOMBIE

    assert len(loaders) >= 2
    wait_until(lambda: not any(map(is_alive, loaders)), 30)


def tower_of(recipe, **keys):
    """Returns the traced tower, and its inputs."""
    task = make_task(config := make_config(recipe, **keys))
    batch = TowerLoader(task.open_split("train"), 0, 8, 8)(0, 0).arrays
    network = Network(task, config)
    batch[SEEDS] = np.arange(2 * max(len(network.seeds), 1), dtype=np.int32).reshape(-1, 2)
    inputs = tf.nest.map_structure(tf.constant, (network.initial_weights(), batch, 1.0, 0.5))
    return Tower(task, network, config).traced(specs_of(batch)), inputs


@pytest.mark.parametrize(
    ("recipe", "names", "keys"),
    [(TOY, "*", {}), ("action/small", "block*", {"model__width": 2, "bn__momentum": 0.5})],
)
def test_recomputing_gives_the_same_losses_gradients_and_statistics(recipe, names, keys):
    (plain, inputs), (lean, _) = (tower_of(recipe, train__recompute=x, **keys) for x in ("", names))
    for ours, theirs in zip(lean(*inputs), plain(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    products = [
        sum(op.type in ("MatMul", "Conv2D") for op in x.graph.get_operations())
        for x in (lean, plain)
    ]
    assert products[0] > products[1] and multiply_adds(lean.graph) == multiply_adds(plain.graph)
    with pytest.raises(InputError, match="no layer's name"):
        tower_of(recipe, train__recompute="blok", **keys)


MODELS = {
    "r2plus1d": ("video/small", {}),
    "mc3 with SRTG": (
        "video/small",
        {
            "model__name": "mc3",
            "model__srtg": True,
            "model__srtg_gate": True,
            "model__stem_pool": True,
        },
    ),
    "r3d with boxes": ("action/small", {"train__recompute": "block*"}),
    "resnet": ("reid/small", {"model__name": "resnet", "model__depth": 10, "train__losses": ""}),
    "small_cnn": ("image/small", {}),
    "3dssd": ("lidar/small", {"model__name": "3dssd", "data__points": 1024}),
    "pointnet": ("points/small", {"model__name": "pointnet"}),
    "pointnet2": ("points/small", {"model__name": "pointnet2"}),
}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", MODELS)
def test_the_gpu_form_of_each_tower_lowers_to_xla_with_no_host_callback(
    monkeypatch, model, precision
):
    monkeypatch.setattr(placement, "on_cpu", lambda: False)
    tf.config.experimental.enable_op_determinism()  # As the small recipes do. It rules out more.
    recipe, keys = MODELS[model]
    traced, inputs = tower_of(
        recipe, model__width=2, train__precision=precision, train__xla=True, **keys
    )
    compiled = tf.function(traced, jit_compile=True, autograph=False)
    text = compiled.experimental_get_compiler_ir(*inputs)(stage="hlo")
    assert re.search(
        rf"= {'bf16' if precision == 'bfloat16' else 'f32'}\S+ (convolution|dot)\(", text
    )
    assert not re.search(r"custom-call|infeed|outfeed| send\(| recv\(", text)


def test_stock_max_pooling_is_refused_where_xla_would_fail(tmp_path):
    def layers():
        return [toy.weight(), keras.layers.RepeatVector(2), keras.layers.MaxPooling1D(2)]

    with pytest.raises(InputError, match=r"train\.xla=false"):
        train_worked(tmp_path, [1, 2], layers, train__xla=True)


def test_the_verdict_names_the_slow_stage_and_its_key():
    def verdict(work):
        started = timing.now()
        work()
        return input_bottleneck_message(
            0.5, timing.now() - started, make_config("video/finetune", data__cache_gb=0).data
        )

    def nap():
        time.sleep(0.05)

    decoding = verdict(timing.reads_files(timing.reads_files(nap)))
    assert "reading and decoding" in decoding and "Set data.cache_gb" in decoding
    assert "augmenting" in verdict(nap) and "raise data.threads" in verdict(nap)
