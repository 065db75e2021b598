"""Multigrid's schedule against the published one, and the towers that are loaded for it."""

import numpy as np
import pytest

from tests.configs import make_config
from tests.numbered_videos import write_numbered
from tftrain import InputError
from tftrain.data.labels.listing import Item, Listing
from tftrain.loading.batches import BN_GROUPS
from tftrain.tasks.video.multigrid import make_schedule
from tftrain.tasks.video.multigrid_loader import MultigridLoader
from tftrain.tasks.video.splits import TrainingClips

KINETICS_CLIPS = 240_000
TINY_CLIPS = 400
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


def kinetics_schedule(**keys):
    config = make_config("video/r3d_50_multigrid_kinetics", schedule__warmup=0, **keys)
    return make_schedule(config, KINETICS_CLIPS)


@pytest.fixture(scope="module")
def published():
    return kinetics_schedule()


def test_the_phases_have_the_published_shapes(published):
    table = []
    for grids in published.phases:
        table.append([(grid.frames, grid.batch_factor, grid.crop[0]) for grid in grids])
    assert table == [
        [(2, 16, 112), (2, 8, 158), (2, 8, 158)],
        [(4, 8, 112), (4, 4, 158), (4, 4, 158)],
        [(4, 8, 112), (4, 4, 158), (4, 2, 224)],
        [(8, 4, 112), (8, 2, 158), (8, 1, 224)],
    ]


def test_the_phases_end_at_the_published_epochs(published):
    last_epochs = [73, 110, 142, 158, 205, 228, 248, 259, 291, 308, 322, 329, 343, 358]
    assert [segment.last_epoch for segment in published.segments] == last_epochs
    reached = [published.epoch(step) for step in published.end_steps]
    assert reached == pytest.approx(last_epochs, abs=0.005)
    assert published.base_steps / published.steps == pytest.approx(3.42, abs=0.01)


def test_each_phase_has_the_published_rate_from_its_first_step_to_its_last(published):
    cycles = np.outer([0.1, 0.01, 0.001], [8, 4, 2, 1]).ravel()
    rates = [*cycles, 0.001, 0.0001]
    first_steps = [0, *published.end_steps[:-1]]
    last_steps = np.array(published.end_steps) - 1
    assert published.learning_rate(first_steps) == pytest.approx(rates)
    assert published.learning_rate(last_steps) == pytest.approx(rates)


def test_the_warmup_rises_from_the_published_start_to_the_first_phases_rate():
    schedule = make_schedule(make_config("video/r3d_50_multigrid_kinetics"), KINETICS_CLIPS)
    steps = np.arange(0, schedule.end_steps[0], 100)
    expected = np.interp([schedule.epoch(step) for step in steps], [0, 34], [0.01, 0.8])
    # Ours is a base step ahead, so that a warm-up from 0 moves in its first step.
    assert schedule.learning_rate(steps) == pytest.approx(expected, abs=1e-5)


def test_the_long_cycle_alone_keeps_one_shape_within_a_phase():
    schedule = kinetics_schedule(multigrid__short_cycle=False)
    for step in range(6):
        assert schedule.shape(step) == {"batch_size": 512, "frames": 2, "side": 158}


def test_a_long_cycle_that_keeps_the_crop_has_the_same_batches_and_rates():
    usual = kinetics_schedule(multigrid__short_cycle=False)
    in_time = kinetics_schedule(multigrid__short_cycle=False, multigrid__keep_crop=True)
    assert [in_time.shape(step - 1) for step in in_time.end_steps[:4]] == [
        {"batch_size": 512 // frames, "frames": frames, "side": 224} for frames in (1, 2, 4, 8)
    ]
    steps = np.arange(0, usual.steps, 1000)
    assert in_time.consumed(steps).tolist() == usual.consumed(steps).tolist()
    assert in_time.learning_rate(steps).tolist() == usual.learning_rate(steps).tolist()


def test_the_short_cycle_alone_keeps_the_frames_the_epochs_and_the_rates():
    schedule = kinetics_schedule(multigrid__long_cycle=False)
    assert [schedule.shape(step) for step in range(3)] == [
        {"batch_size": 256, "frames": 8, "side": 112},
        {"batch_size": 128, "frames": 8, "side": 158},
        {"batch_size": 64, "frames": 8, "side": 224},
    ]
    assert schedule.epoch(schedule.steps) == pytest.approx(239, abs=0.005)
    assert schedule.learning_rate([0, schedule.steps // 2]) == pytest.approx([0.1, 0.01])


def test_the_per_epoch_variant_gives_each_phase_a_quarter_of_every_epochs_steps():
    schedule = kinetics_schedule(multigrid__per_epoch=True, train__epochs=5, schedule__boundaries=3)
    cycle_ends = [schedule.epoch(step) for step in schedule.end_steps[3::4]]
    assert cycle_ends == pytest.approx([1, 2, 3, 4, 5], abs=0.002)
    summed_mean_factors = (32 + 16 + 14 + 7) / 3
    steps_per_phase = KINETICS_CLIPS / (64 * summed_mean_factors)
    assert np.diff([0, *schedule.end_steps]) == pytest.approx(steps_per_phase, abs=4)
    around_the_drop = np.array(schedule.end_steps[10:14]) - 1
    assert schedule.learning_rate(around_the_drop) == pytest.approx([0.2, 0.1, 0.08, 0.04])


def test_a_schedule_with_no_drops_is_cut_into_the_published_stages(published):
    cosine = kinetics_schedule(schedule__name="cosine", schedule__boundaries="")
    assert cosine.end_steps == published.end_steps
    long_factors = [cosine.grid(step).long_factor for step in cosine.end_steps[:-1]]
    base_rates = cosine.learning_rate(cosine.end_steps[:-1]) / long_factors
    stage_starts = np.array([94, 154, 196]) / 239
    assert base_rates[3::4] == pytest.approx(0.1 * (1 + np.cos(np.pi * stage_starts)) / 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"multigrid__keep_crop": True}, "multigrid.short_cycle=false"),
        ({"multigrid__long_cycle": False, "multigrid__per_epoch": True}, "Set multigrid.long_cy"),
        ({"train__steps_per_call": 2}, "Set train.steps_per_call=1"),
        ({"bn__sync": True}, "Turn off bn.sync"),
        ({"train__batch_size": 6, "train__tower_size": 3}, "must divide train.tower_size"),
    ],
)
def test_settings_that_multigrid_cannot_follow_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        make_config("video/small", **TINY | keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"multigrid__stretch": 1000}, "20,000,000 after multigrid.stretch"),
        (
            {"multigrid__long_cycle": False, "multigrid__stretch": 0.5, "train__steps": 20_000_001},
            "20,000,000 after",
        ),
        (
            {"multigrid__per_epoch": True, "train__epoch_size": 1, "train__epochs": 100_001},
            "100,000 long cycles, one an epoch",
        ),
        (
            {"schedule__name": "step", "schedule__boundaries": "", "schedule__every": 0.002},
            "100,000 long cycles, one for each drop",
        ),
    ],
)
def test_a_run_too_long_to_lay_out_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        kinetics_schedule(**keys)


@pytest.fixture(scope="module")
def make_loader(tmp_path_factory):
    """Returns a function that gives a new schedule and loader. All examples are one video."""
    folder = tmp_path_factory.mktemp("video")
    write_numbered(folder / "a.mp4")
    listing = Listing(folder, folder, [Item("a.mp4", "cat")] * TINY_CLIPS)
    config = make_config("video/small", **TINY)

    def make():
        schedule = make_schedule(config, TINY_CLIPS)
        split = TrainingClips(listing, listing.labels(["cat"]), config.data)
        return schedule, MultigridLoader(split, schedule, config)

    return make


def test_steps_take_each_example_once_an_epoch(make_loader):
    schedule, loader = make_loader()
    taken = []
    for step in range(schedule.steps):
        taken += loader(step, 0).indices + loader(step, 1).indices
    assert len(set(taken)) == len(taken) == schedule.consumed(schedule.steps)


def test_towers_have_their_steps_shape_and_only_the_long_cycle_adds_groups(make_loader):
    schedule, loader = make_loader()
    for step in range(schedule.steps):
        grid = schedule.grid(step)
        arrays = loader(step, 0).arrays
        assert arrays["clip"].shape == (2 * grid.batch_factor, grid.frames, *grid.crop, 3)
        assert len(arrays[BN_GROUPS]) == grid.long_factor


def test_a_fresh_loader_gives_each_step_the_tower_that_a_running_one_does(make_loader):
    schedule, running = make_loader()
    for step in range(schedule.steps):
        _, fresh = make_loader()
        np.testing.assert_equal(fresh(step, 1).arrays, running(step, 1).arrays)
