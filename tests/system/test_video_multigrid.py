"""Training with multigrid: a trace for each shape, precise batch norm, and an exact resume."""

import shutil
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from tests.configs import make_config
from tests.helpers import assert_same_state, column, state, train
from tftrain import api
from tftrain.engine.step.tower import Tower
from tftrain.loading.batches import TowerLoader
from tftrain.tasks.video import VideoTask
from tftrain.tasks.video.multigrid import make_schedule
from tftrain.tasks.video.synthetic import write_moving_shapes

KEYS = {
    "multigrid__long_cycle": True,
    "multigrid__short_cycle": True,
    "multigrid__bn_group": 2,
    "model__name": "r3d",
    "model__width": 2,
    "model__motion_gain": 0,
    "train__batch_size": 4,
    "train__tower_size": 2,
    "train__steps": 40,
    "schedule__name": "boundaries",
    "schedule__boundaries": 0.7,
    "checkpoint__every": 1,
    "checkpoint__keep": 0,
    "log__every": 1,
}


class Run(NamedTuple):
    workdir: Path
    keys: dict
    traces: int


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A whole run on eight clips, which is evaluated at its end."""
    folder = tmp_path_factory.mktemp("multigrid")
    write_moving_shapes(folder / "data", counts=(2, 1))
    keys = KEYS | {"data__root": folder / "data"}
    with mock.patch.object(Tower, "compute", autospec=True, side_effect=Tower.compute) as compute:
        train(folder / "run", recipe="video/small", **keys)
    return Run(folder / "run", keys, compute.call_count)


def test_the_cpu_traces_each_shape_once(run):
    schedule = make_schedule(make_config("video/small", **run.keys), examples=8)
    grids = {schedule.grid(step) for step in range(schedule.steps)}
    assert 6 <= len(grids) < len(column(run.workdir, "frames"))
    assert run.traces == 1 + len(grids)  # The check before training has one too.


def test_batch_norm_statistics_are_estimated_anew_on_clips_of_the_base_shape(run):
    split = VideoTask(make_config("video/small", **run.keys)).open_split("train")
    loader = TowerLoader(split, seed=0, batch_size=4, tower_size=2)
    one_epoch = [loader(step, tower).arrays["clip"] for step in (0, 1) for tower in (0, 1)]
    backbone = api.load_model(run.workdir).get_layer("backbone")
    stem = backbone.get_layer("stem")
    pixels = backbone.get_layer("pixels")(np.concatenate(one_epoch).astype(np.float32))
    activations = stem.get_layer("conv")(pixels).numpy()
    first_norm = stem.get_layer("conv_norm")
    by_channel = activations.reshape(-1, activations.shape[-1]).astype(np.float64)
    np.testing.assert_allclose(first_norm.moving_mean, by_channel.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(first_norm.moving_variance, by_channel.var(axis=0), rtol=1e-3)


def test_resuming_across_all_boundaries_on_other_devices_is_exact(run, tmp_path, capsys):
    resumed = shutil.copytree(run.workdir, tmp_path / "resumed")
    steps_in_first_phase = column(run.workdir, "frames").index(4)
    for checkpoint in resumed.glob("checkpoints/*"):
        if int(checkpoint.name) >= steps_in_first_phase:
            shutil.rmtree(checkpoint)
    train(resumed, recipe="video/small", devices=2, **run.keys | {"eval__every": 0})
    assert "Multigrid:" in capsys.readouterr().out
    assert_same_state(state(resumed), state(run.workdir))
    assert column(resumed, "loss") == column(run.workdir, "loss")
