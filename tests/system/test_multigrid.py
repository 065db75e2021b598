import shutil

import numpy as np
import pytest

from tests.configs import make_config
from tests.helpers import assert_same_state, column, state, train
from tftrain.engine.step.tower import Tower
from tftrain.loading.batches import BN_GROUPS
from tftrain.tasks import make_task
from tftrain.tasks.video.multigrid import make_schedule
from tftrain.tasks.video.multigrid_loader import MultigridLoader

EXAMPLES = 240_000


def standard(**keys):
    return make_schedule(
        make_config("video/r3d_50_multigrid_kinetics", schedule__warmup=0, **keys), EXAMPLES
    )


def test_the_standard_plan_is_the_published_table():
    plan = standard()
    last_epochs = [73, 110, 142, 158, 205, 228, 248, 259, 291, 308, 322, 329, 343, 358]
    assert [segment.last_epoch for segment in plan.segments] == last_epochs
    assert [plan.epoch(end) for end in plan.end_steps] == pytest.approx(last_epochs, abs=0.005)
    table = [[(g.frames, g.batch_factor, g.crop[0]) for g in grids] for grids in plan.phases]
    assert table == [
        [(2, 16, 112), (2, 8, 158), (2, 8, 158)],
        [(4, 8, 112), (4, 4, 158), (4, 4, 158)],
        [(4, 8, 112), (4, 4, 158), (4, 2, 224)],
        [(8, 4, 112), (8, 2, 158), (8, 1, 224)],
    ]
    rates = [base * factor for base in (0.1, 0.01, 0.001) for factor in (8, 4, 2, 1)] + [1e-3, 1e-4]
    for steps in ([0, *plan.end_steps[:-1]], np.array(plan.end_steps) - 1):
        assert plan.learning_rate(steps) == pytest.approx(rates)
    assert plan.base_steps / plan.steps == pytest.approx(3.42, abs=0.01)


def test_each_cycle_has_its_own_switch():
    long, short = standard(multigrid__short_cycle=False), standard(multigrid__long_cycle=False)
    assert {tuple(long.shape(step).values()) for step in range(6)} == {(512, 2, 158)}
    assert [tuple(short.shape(step).values()) for step in range(3)] == [
        (256, 8, 112),
        (128, 8, 158),
        (64, 8, 224),
    ]
    assert short.epoch(short.steps) == pytest.approx(239, abs=0.005)
    assert short.learning_rate([0, short.steps // 2]) == pytest.approx([0.1, 0.01])


def test_the_per_epoch_variant_gives_each_phase_a_quarter_of_every_epochs_steps():
    plan = standard(multigrid__per_epoch=True, train__epochs=5, schedule__boundaries=3)
    assert [plan.epoch(end) for end in plan.end_steps[3::4]] == pytest.approx(
        [1, 2, 3, 4, 5], abs=0.002
    )
    assert np.diff([0, *plan.end_steps]) == pytest.approx(EXAMPLES / 64 / 23, abs=4)
    assert plan.learning_rate(np.array(plan.end_steps[10:14]) - 1) == pytest.approx(
        [0.2, 0.1, 0.08, 0.04]
    )


TINY = {
    "multigrid__long_cycle": True,
    "multigrid__short_cycle": True,
    "multigrid__bn_group": 2,
    "train__batch_size": 4,
    "train__tower_size": 2,
    "train__steps": 40,
    "schedule__name": "boundaries",
    "schedule__boundaries": 0.7,
}


def test_steps_take_the_examples_in_turn_and_groups_grow_with_the_short_cycle_only():
    config = make_config("video/small", **TINY)
    split = make_task(config).open_split("train")
    plan = make_schedule(config, len(split))
    loader = MultigridLoader(split, plan, config)
    taken = []
    for step in range(plan.steps):
        towers, grid = [loader(step, tower) for tower in range(2)], plan.grid(step)
        taken += [index for tower in towers for index in tower.indices]
        assert towers[0].arrays["clip"].shape == (2 * grid.batch_factor, grid.frames, *grid.crop, 3)
        assert len(towers[0].arrays[BN_GROUPS]) == grid.long_factor
    assert len(set(taken)) == len(taken) == plan.consumed(plan.steps)


def test_one_trace_serves_all_shapes_and_resuming_at_boundaries_on_other_devices_is_exact(
    tmp_path, monkeypatch, capsys
):
    keys = TINY | {
        "model__name": "r3d",
        "model__width": 2,
        "checkpoint__every": 1,
        "checkpoint__keep": 0,
    }
    keys |= {"log__every": 1, "eval__every": 0}
    traces, compute = [], Tower.compute
    monkeypatch.setattr(Tower, "compute", lambda *args: traces.append(1) or compute(*args))
    whole = train(tmp_path / "whole", recipe="video/small", **keys)
    assert len(traces) == 2  # The check before training, and the step.
    assert len(set(zip(column(whole, "frames"), column(whole, "side"), strict=True))) >= 6
    assert "Multigrid:" in capsys.readouterr().out
    # One resume, from the last step of the first phase, has to cross every later boundary.
    resumed = shutil.copytree(whole, tmp_path / "resumed")
    for folder in resumed.glob("checkpoints/*"):
        if int(folder.name) >= column(whole, "frames").index(4):
            shutil.rmtree(folder)
    train(resumed, recipe="video/small", devices=2, **keys)
    assert_same_state(state(resumed), state(whole))
    assert column(resumed, "loss") == column(whole, "loss")


def test_a_fresh_loader_gives_the_same_towers_before_at_and_after_each_boundary():
    config = make_config("video/small", **TINY)

    def fresh():
        split = make_task(config).open_split("train")
        return MultigridLoader(split, make_schedule(config, len(split)), config)

    running, plan = fresh(), make_schedule(config, 400)
    in_turn = [running(step, 1).arrays for step in range(plan.steps)]
    for step in {end + shift for end in plan.end_steps[:-1] for shift in (-1, 0, 1)} & set(
        range(plan.steps)
    ):
        assert_same_state(fresh()(step, 1).arrays, in_turn[step])
