"""Every shipped recipe, and the video task as a user starts it."""

import math
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.configs import ROOT, make_config
from tests.helpers import column, records, state, train
from tftrain.config.recipes import shipped_recipes
from tftrain.data.videos import decode as video_file
from tftrain.engine.network import Network
from tftrain.engine.step.tower import Tower
from tftrain.loading.batches import BN_GROUPS, SEEDS
from tftrain.tasks import make_task

REDUCED = {
    "data__synthetic": True,
    "init__weights": "",
    "model__width": 2,
    "train__batch_size": 8,
    "train__tower_size": 8,
    "train__steps": 2,
    "eval__every": 0,
}
PIXELS = {"data__crop": 16, "data__resize": 20, "model__depth": 10}
SIZES = {
    "video": PIXELS | {"data__frames": 4},
    "action": PIXELS | {"data__frames": 4},
    "lidar": {"data__points": 1024, "train__batch_size": 2, "train__tower_size": 2},
    "points": {"data__points": 64},
}


@pytest.mark.parametrize("recipe", [name for name in shipped_recipes() if "small" not in name])
def test_a_recipe_takes_steps_at_reduced_size(tmp_path, recipe):
    keys = REDUCED | SIZES.get(recipe.partition("/")[0], PIXELS)
    if recipe.endswith(
        "3class"
    ):  # The car recipe covers the full network, which is slow to compile.
        keys["model__name"] = "3dssd_small"
    assert math.isfinite(column(train(tmp_path, recipe=recipe, **keys), "loss")[-1])
    if recipe == "lidar/head_only":
        last = records(tmp_path)[-1]
        parts = [last[f"loss/{name}"] for name in ("class", "offset", "angle", "corner")]
        assert last["loss"] == pytest.approx(sum(parts))
        moments = [x.split("/")[2] for x in state(tmp_path) if x.startswith("optimizer/first")]
        assert set(moments) == {"head"}


@pytest.mark.parametrize(
    ("precision", "xla", "norm"),
    [("bfloat16", True, "batch"), ("float16", False, "batch"), ("float32", False, "group")],
)
def test_the_video_tower_runs_on_open_shapes_in_each_mode(precision, xla, norm):
    keys = {
        "train__precision": precision,
        "train__xla": xla,
        "model__norm": norm,
        "model__width": 2,
    }
    task = make_task(config := make_config("video/small", **keys))
    network = Network(task, config)
    batch = {
        "clip": np.random.default_rng(0).integers(0, 256, (4, 2, 8, 8, 3), np.uint8),
        "label": np.arange(4),
    }
    batch |= {BN_GROUPS: np.zeros(2, np.float32), SEEDS: np.ones((1, 2), np.int32)}
    specs = {
        name: tf.TensorSpec([None] * (x.ndim - 1) + [x.shape[-1] if x.ndim > 1 else None], x.dtype)
        for name, x in batch.items()
    }
    inputs = tf.nest.map_structure(tf.constant, (network.initial_weights(), batch, 8.0, 0.0))
    result = Tower(task, network, config).traced(specs)(*inputs)
    assert result.is_finite() and np.abs(result.gradients).max() > 0
    assert result.scalars[0].numpy() == pytest.approx(math.log(4), abs=0.1)


def test_all_views_of_a_video_come_from_one_decoding(monkeypatch):
    keys = {"eval__clips": 3, "eval__crops": 3, "data__cache_gb": 0}
    split = make_task(make_config("video/small", **keys)).open_split("eval")
    calls, read = [], video_file.read_frames
    monkeypatch.setattr(
        video_file, "read_frames", lambda *args: calls.append(args[1]) or read(*args)
    )
    views = split.load(0, None)["views"]
    assert views.shape == (9, 8, 32, 32, 3) and len(np.unique(views, axis=0)) == 9
    (numbers,) = calls
    assert (numbers[:2], numbers[-1]) == ([0, 2], 31)


def test_the_demo_command_is_quiet_and_reports(tmp_path):
    flags = ["--config.train.steps=3", "--config.model.width=2", "--config.eval.clips=2"]
    command = [sys.executable, "-m", "tftrain.train", "--flagfile=configs/demo.flags", *flags]
    result = subprocess.run(
        [*command, f"--workdir={tmp_path}"], cwd=ROOT, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    for part in ("synthetic", "2 CPU", "4 towers", "clips/s", f"tensorboard --logdir={tmp_path}"):
        assert part in result.stdout
    (record,) = records(tmp_path, "eval")
    assert record["examples"] == 100 and "clip_top1" in record
