"""Every shipped recipe at a reduced size, and the demo as a user starts it."""

import math
import subprocess
import sys
from unittest import mock

import learn_recipes
import numpy as np
import pytest
import tensorflow as tf

from tests.configs import ROOT, make_config
from tests.helpers import column, records, state, train
from tftrain.config.recipes import shipped_recipes
from tftrain.data.videos import decode
from tftrain.engine.network import Network
from tftrain.engine.step.fused_optimizer import FusedOptimizer
from tftrain.loading.batches import TowerLoader
from tftrain.schedules import Schedule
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
IMAGES = {"data__crop": 16, "data__resize": 20, "model__depth": 10}
CLIPS = IMAGES | {"data__frames": 4}
SIZES = {
    "video": CLIPS,
    "action": CLIPS,
    "image": IMAGES,
    "reid": IMAGES,
    "lidar": {"data__points": 1024, "train__batch_size": 2, "train__tower_size": 2},
    "points": {"data__points": 64},
}
# Each of these has the network of one that is trained here, with other settings.
VARIANTS = [
    "action/liris",
    "lidar/3dssd_kitti_3class",
    "video/r2plus1d_34_ucf101",
    "video/r2plus1d_18_kinetics",
]
# The small recipes are trained in test_commands.py, and the other two in tests of their own.
TRAINED_ELSEWHERE = ("/small", "/head_only", "/custom")
TRAINED = [
    name
    for name in shipped_recipes()
    if name not in VARIANTS and not name.endswith(TRAINED_ELSEWHERE)
]


def reduced_keys(recipe):
    keys = REDUCED | SIZES[recipe.partition("/")[0]]
    if make_config(recipe).model.name == "dinov2":
        keys |= {"transformer__width": 8, "transformer__depth": 1, "transformer__patch": 8}
    return keys


def test_every_full_size_recipe_has_a_case_in_which_it_must_learn():
    assert learn_recipes.full_size_recipes() == list(learn_recipes.CASES)


@pytest.mark.parametrize("recipe", TRAINED)
def test_a_recipe_takes_steps_at_reduced_size(tmp_path, recipe):
    run = train(tmp_path, recipe=recipe, **reduced_keys(recipe))
    assert math.isfinite(column(run, "loss")[-1])


@pytest.mark.parametrize("recipe", VARIANTS)
def test_a_variant_of_such_a_recipe_gives_finite_losses(recipe):
    """It runs eagerly, which spares the tracing of a step that has been tested."""
    keys = reduced_keys(recipe)
    if recipe.startswith("lidar/"):
        keys["model__name"] = "3dssd_small"  # The car recipe covers the full network.
    config = make_config(recipe, **keys)
    task = make_task(config)
    split = task.open_split("train")
    network = Network(task, config)
    FusedOptimizer(config, {name: network.weights[name] for name in network.trained})
    assert Schedule(config, len(split)).learning_rate(1) > 0
    size = config.train.tower_size
    batch = TowerLoader(split, config.seed, size, size)(0, 0).arrays
    losses, _ = task.losses(network.model, tf.nest.map_structure(tf.constant, batch))
    assert np.isfinite(list(losses.values())).all()


def test_the_head_only_recipe_trains_only_the_head_on_only_its_losses(tmp_path):
    run = train(tmp_path, recipe="lidar/head_only", **reduced_keys("lidar/head_only"))
    last = records(run)[-1]
    head_losses = [last[f"loss/{name}"] for name in ("class", "offset", "angle", "corner")]
    assert math.isfinite(last["loss"])
    assert last["loss"] == pytest.approx(sum(head_losses))
    slots = [name for name in state(run) if name.startswith("optimizer/first_moment/")]
    assert {name.split("/")[2] for name in slots} == {"head"}


def test_all_views_of_a_video_come_from_one_decoding(monkeypatch):
    config = make_config("video/small", eval__clips=3, eval__crops=3, data__cache_gb=0)
    split = make_task(config).open_split("eval")
    read_frames = mock.Mock(wraps=decode.read_frames)
    monkeypatch.setattr(decode, "read_frames", read_frames)
    views = split.load(0, None)["views"]
    assert views.shape == (9, 8, 32, 32, 3)
    assert len(np.unique(views, axis=0)) == 9
    read_frames.assert_called_once()
    numbers = read_frames.call_args.args[1]
    assert numbers[:2] == [0, 2]
    assert numbers[-1] == 31


def test_the_demo_command_is_quiet_and_reports(tmp_path):
    flags = ["--config.train.steps=3", "--config.model.width=2", "--config.eval.clips=2"]
    command = [sys.executable, "-m", "tftrain.train", "--flagfile=configs/demo.flags", *flags]
    result = subprocess.run(
        [*command, f"--workdir={tmp_path}"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0
    assert result.stderr == ""
    for text in ("synthetic", "2 CPU", "4 towers", "clips/s", f"tensorboard --logdir={tmp_path}"):
        assert text in result.stdout
    (record,) = records(tmp_path, "eval")
    assert record["examples"] == 100
    assert "clip_top1" in record
