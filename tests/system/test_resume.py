"""Resume, forks, warm starts, and what is refused."""

import dataclasses
import json
import shutil

import keras
import numpy as np
import pytest

from tests import toy
from tests.configs import TOY, make_config
from tests.helpers import (
    assert_same_state,
    column,
    command,
    disk_contents,
    exit_status,
    process,
    records,
    saved_steps,
    state,
    train,
    train_task,
)
from tftrain import InputError
from tftrain.errors import RunError
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore
from tftrain.sampling import ShuffledSampler

# A run with every kind of state. It saves between two records, so a mean is half summed then.
FULL = {
    "optimizer__name": "adamw",
    "optimizer__lr": 0.01,
    "train__ema": 0.9,
    "train__precision": "float16",
    "train__loss_scale_every": 4,
    "checkpoint__every": 3,
    "checkpoint__keep": 0,
    "log__every": 2,
    "train__steps": 12,
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(tmp_path_factory.mktemp("unbroken"), **FULL)


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


def lose_checkpoints_after(run, step):
    for saved_step in saved_steps(run):
        if saved_step > step:
            shutil.rmtree(run / f"checkpoints/{saved_step:08d}")


def truncate(data):
    return data[:20]


def flip_a_bit(data):
    return bytes([data[0] ^ 1]) + data[1:]


class FiveClasses(toy.Toy):
    def build_model(self):
        body = super().build_model().layers[:-1]
        return keras.Sequential([keras.Input((5,)), *body, keras.layers.Dense(5, name="head")])


@pytest.mark.quick
def test_a_resumed_run_ends_bit_identical_with_the_same_records(unbroken, copy):
    lose_checkpoints_after(copy, 3)
    train(copy, **FULL)
    assert_same_state(state(copy), state(unbroken))
    assert column(copy, "loss") == column(unbroken, "loss")


def test_resuming_on_2_then_4_then_1_devices_changes_nothing(unbroken, copy):
    for step, devices in ((3, 2), (6, 4), (9, 1)):
        lose_checkpoints_after(copy, step)
        train(copy, devices=devices, **FULL)
    assert_same_state(state(copy), state(unbroken))
    for name in ("step", "loss", "lr", "grad_norm", "loss_scale"):
        assert column(copy, name) == column(unbroken, name)


def test_every_variable_survives_a_new_process(copy):
    store = CheckpointStore(RunDir(copy))
    stored = store.read()
    perturbed = {}
    for offset, (name, value) in enumerate(stored.values.items(), start=1):
        perturbed[name] = np.asarray(value + offset, value.dtype)
    lose_checkpoints_after(copy, 9)
    store.add(dataclasses.replace(stored, values=perturbed))
    # A step of NaNs changes only the loss scale, so what it saves is what it restored.
    keys = {
        "data__poisoned": ",".join(map(str, range(40))),
        "train__max_skipped": 1,
        "train__steps": 13,
    }
    with process("train", copy, "--allow_changes", **keys) as child:
        assert exit_status(child) == 0, child.output.read_text()
    saved = state(copy, 13)
    assert saved.pop("loss_scale/value") == perturbed.pop("loss_scale/value") / 2
    assert_same_state(saved, perturbed | {"loss_scale/good_steps": 0})
    assert len(saved) == 8 + 8 + 2 * 6 + 2  # Weights, averages, moments, counters.


def test_resuming_at_step_a_million_loads_nothing_earlier(copy, monkeypatch):
    store = CheckpointStore(RunDir(copy))
    store.add(dataclasses.replace(store.read(), step=10**6))
    sampled_steps = []
    sample = ShuffledSampler.__call__

    def note_and_sample(sampler, step):
        sampled_steps.append(step)
        return sample(sampler, step)

    monkeypatch.setattr(ShuffledSampler, "__call__", note_and_sample)
    train(copy, **FULL | {"train__steps": 10**6 + 2})
    assert min(sampled_steps) == 10**6
    assert saved_steps(copy)[-1] == 10**6 + 2


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.data-*", truncate),
        ("*.data-*", flip_a_bit),
        ("*.index", truncate),
        ("meta.json", truncate),
    ],
)
def test_a_damaged_newest_checkpoint_falls_back_with_a_message(
    unbroken, copy, capsys, pattern, damage
):
    (path,) = copy.glob(f"checkpoints/00000012/{pattern}")
    path.write_bytes(damage(path.read_bytes()))
    train(copy, **FULL)
    printed = capsys.readouterr().out
    assert "00000012" in printed
    assert "Resuming from step 9" in printed
    assert_same_state(state(copy), state(unbroken))
    assert column(copy, "step") == [2, 4, 6, 8, 10, 12]


def test_a_run_whose_checkpoints_are_all_damaged_does_not_start_over(copy):
    for path in copy.glob("checkpoints/*/*.index"):
        path.unlink()
    with pytest.raises(RunError, match="Every checkpoint"):
        train(copy, **FULL)


def test_a_folder_named_like_a_pattern_resumes(tmp_path):
    run = train(tmp_path / "a [1] é*")
    train(run, train__steps=8)
    assert "Resuming from step 6" in (run / "log.txt").read_text()
    assert column(run, "step") == list(range(1, 9))


def test_harmless_changes_are_shown_and_only_the_workdir_is_needed(copy, capsys):
    assert command("train", copy, train__steps=14, log__every=1) == 0
    printed = capsys.readouterr().out
    assert "log.every: 2 -> 1" in printed
    assert "length: 12 -> 14" in printed
    assert column(copy, "step")[-3:] == [12, 13, 14]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model__hidden": 7}, "model.hidden: 6 -> 7"),
        ({"train__tower_size": 8}, "train.tower_size: 4 -> 8"),
        ({"data__examples": 41}, r"list of train examples.*40 before, 41 now"),
        ({"train__steps": 5}, "past its length"),
    ],
)
def test_changes_that_alter_the_run_are_refused_and_touch_nothing(copy, keys, message):
    before = disk_contents(copy)
    with pytest.raises(InputError, match=message):
        train(copy, **FULL | keys)
    assert disk_contents(copy) == before


def test_a_length_that_bends_the_past_schedule_needs_the_flag(tmp_path):
    train(tmp_path, schedule__name="cosine")
    with pytest.raises(InputError, match="changes the schedule of the 6 steps"):
        train(tmp_path, schedule__name="cosine", train__steps=9)
    train(tmp_path, "--allow_changes", schedule__name="cosine", train__steps=9)
    assert saved_steps(tmp_path) == [6, 9]


@pytest.mark.parametrize("name", ["config.json", "checkpoints/00000012/meta.json"])
def test_a_newer_format_is_refused(copy, name):
    path = copy / name
    fields = json.loads(path.read_text())
    path.write_text(json.dumps(fields | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        train(copy, **FULL)


def test_a_fork_continues_exactly_and_stands_alone(unbroken, copy, tmp_path):
    fork = tmp_path / "fork"
    before = disk_contents(copy)
    assert command("train", fork, f"--resume_from={copy}:6", train__steps=9) == 0
    assert disk_contents(copy) == before
    shutil.rmtree(copy)
    assert command("train", fork, f"--resume_from={copy}:6", train__steps=12) == 0
    assert_same_state(state(fork), state(unbroken))
    assert records(fork)[0]["step"] == 8


def test_a_fork_of_another_shape_is_refused(unbroken, tmp_path):
    with pytest.raises(InputError, match=r"Use init\.weights"):
        command("train", tmp_path / "fork", f"--resume_from={unbroken}:6", model__hidden=7)
    assert not (tmp_path / "fork").exists()


def test_a_fork_of_a_step_that_was_not_saved_is_refused(unbroken, tmp_path):
    with pytest.raises(InputError, match="one of the steps 12, 9, 6, 3"):
        command("train", tmp_path / "fork", f"--resume_from={unbroken}:7")
    assert not (tmp_path / "fork").exists()


def test_a_warm_start_loads_what_fits_and_a_checkpoint_wins_over_it(unbroken, tmp_path, capsys):
    train_task(FiveClasses(make_config(init__weights=unbroken, train__trainable="head")), tmp_path)
    printed = capsys.readouterr().out
    assert "loaded: 6" in printed
    assert "head/kernel is (6, 3) there and (6, 5) here" in printed
    np.testing.assert_array_equal(
        state(tmp_path)["model/body/kernel"], state(unbroken)["average/body/kernel"]
    )
    assert column(tmp_path, "step")[0] == 1

    longer = make_config(init__weights=tmp_path / "gone", train__trainable="head", train__steps=7)
    train_task(FiveClasses(longer), tmp_path)
    assert saved_steps(tmp_path) == [6, 7]


def test_a_warm_start_of_which_nothing_fits_is_an_error(unbroken, tmp_path):
    with pytest.raises(InputError, match="Nothing in"):
        train(tmp_path, init__weights=unbroken, model__hidden=9)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.trainable=haed", "prefix 'haed'.*Did you mean head"),
        ("--config.train.losses=box", "train.losses has the prefix 'box'.*class, size"),
        ("--config.optimizer.lr_multipliers=lstm=2", "pattern 'lstm'"),
        ("--config.optimizer.no_decay=lstm", "optimizer.no_decay"),
        ("--config.init.weights=nowhere", "nowhere"),
        ("--config.eval.metric=top_1", "Did you mean top1"),
        ("--config.task=nowhere:Task", "no module 'nowhere'"),
        ("--devices=cpu:3", "These counts can: 1, 2, 4"),
        ("--devices=gpu:99", "TensorFlow sees"),
        ("--devices=tpu", "Write auto"),
    ],
)
def test_bad_input_leaves_no_folder(tmp_path, flag, message):
    with pytest.raises(InputError, match=message):
        command("train", tmp_path / "run", f"--config={TOY}", flag, eval__every=2)
    assert not list(tmp_path.iterdir())


def test_a_folder_with_foreign_checkpoints_is_refused(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match=r"no config\.json"):
        train(tmp_path)
