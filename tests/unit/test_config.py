"""Recipes, overrides and the checks on their values."""

import json

import pytest

from tests.configs import ROOT, make_config
from tftrain import InputError, config, default_config
from tftrain.config.key import as_typed
from tftrain.config.recipes import shipped_recipes
from tftrain.tasks import BUILT_IN_TASKS, FIT
from tftrain.tasks.video.multigrid import make_schedule


def test_overrides_are_typed_by_their_key():
    resolved = make_config(
        "video/small",
        train__steps="1e3",
        optimizer__lr=1,
        train__trainable="head, backbone/stem",
        data__resize="(128,171)",
        train__xla="False",
    )
    assert repr(resolved.train.steps) == "1000"
    assert repr(resolved.optimizer.lr) == "1.0"
    assert resolved.train.xla is False
    assert resolved.train.trainable == ("head", "backbone/stem")
    assert resolved.data.resize == (128, 171)


@pytest.mark.parametrize("text", ["1", "1e-07", "0.9999999", "0.30000001"])
def test_a_number_is_shown_as_it_was_typed(text):
    assert as_typed(make_config("video/small", optimizer__lr=text).optimizer.lr) == text


def test_epochs_on_the_command_line_win_over_a_recipes_steps_but_not_over_their_own():
    assert make_config("video/small", train__epochs=3).train.steps == 0
    assert make_config("video/small", train__epochs=3, train__steps=7).train.steps == 7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train__step": 1}, r"Unknown config key train.step\. Did you mean train.steps\?"),
        ({"lr": 1}, "Did you mean optimizer.lr"),
        ({"train__steps": "many"}, "train.steps must be a whole number, not 'many'"),
        ({"train__steps": 1.5}, "whole number"),
        ({"optimizer__lr": "nan"}, "optimizer.lr must be a number"),
        ({"train__tower_size": 0}, "at least 1"),
        ({"train__tower_size": 5}, "must divide train.batch_size"),
        ({"train__deterministic": "maybe"}, "true or false"),
        ({"optimizer__name": "adm"}, "Did you mean adam"),
        ({"optimizer__lr_multipliers": "head"}, "NAME=FACTOR"),
        ({"schedule__boundaries": "0.5"}, "no effect with schedule.name=cosine"),
        ({"schedule__warmup": 100}, "past the end"),
        ({"bn__sync": True, "train__xla": True}, "bn.sync cannot"),
        ({"data__crop": 999}, "does not fit"),
        ({"data__root": "ftp://host/x"}, "ftp://, which is not supported"),
        ({"data__root": "s3://"}, "Write it as s3://BUCKET/FOLDER"),
        ({"data__train": "s3://bucket/x"}, "For data in a store set data.root"),
        ({"checkpoint__backup": "/mnt/copy"}, "checkpoint.backup is no URL"),
        ({"train__batch_size": 10**9}, "train.batch_size must be at most 1,048,576"),
        ({"eval__batch_size": "1e9"}, "eval.batch_size must be at most 1,048,576"),
        ({"data__threads": 10**6}, "data.threads must be at most 4,096"),
        ({"train__steps": "9" * 400}, "train.steps is too large"),
        ({"checkpoint__every": "1e300"}, "checkpoint.every is too large"),
        ({"task": "vidoe"}, "Did you mean video"),
    ],
)
def test_bad_keys_are_named(keys, message):
    with pytest.raises(InputError, match=message):
        make_config("video/small", **keys)


def test_a_typo_in_a_recipe_gives_its_line(tmp_path):
    lines = ["import tftrain", "def get_config():", " c = tftrain.default_config('video')"]
    (tmp_path / "mine.py").write_text("\n".join([*lines, " c.train.stepz = 3"]))
    with pytest.raises(InputError, match=r"mine.py, line 4.*steps"):
        config.load_recipe(str(tmp_path / "mine.py"))
    with pytest.raises(InputError, match="Did you mean video/small"):
        config.load_recipe("video/smal")


def own_task_values():
    recipe = default_config("mine:Task")
    recipe.model.update(sizes=[1, 2.5], nothing=(), unset=None, name="é")
    return config.flatten(recipe)


@pytest.mark.parametrize("recipe", [*shipped_recipes(), "an own task"])
def test_a_config_that_was_stored_as_json_resolves_to_itself(recipe):
    values = own_task_values() if recipe == "an own task" else config.load_recipe(recipe)
    resolved = config.resolve(values).to_dict()
    stored = json.loads(json.dumps(resolved))
    # As text, so that 1 differs from 1.0, and a list from a tuple.
    assert repr(config.resolve(config.flatten(stored)).to_dict()) == repr(resolved)


def test_a_built_in_tasks_config_cannot_be_written_to():
    resolved = make_config("video/small")
    with pytest.raises(AttributeError, match="immutable"):
        resolved.train.steps = 5
    assert config.with_values(resolved, {"train.steps": 5}).train.steps == 5
    assert resolved.train.steps != 5


def test_an_own_task_may_change_its_values_but_not_add_keys():
    resolved = config.resolve(own_task_values())
    resolved.model.name = "other"
    assert resolved.model.name == "other"
    with pytest.raises(AttributeError, match="locked"):
        resolved.model.nmae = "other"


def test_paths_from_the_current_folder_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "root").mkdir()
    for name in ("here.csv", "both.csv", "root/both.csv", "root/there.csv"):
        (tmp_path / name).touch()
    resolved = make_config(
        "action/small",
        data__root="root",
        data__train="here.csv",
        data__eval="there.csv",
        data__excluded="both.csv",
        eval__boxes="both.csv",
    )
    assert resolved.data.root == str(tmp_path / "root")
    assert resolved.data.train == str(tmp_path / "here.csv")
    assert resolved.data.eval == "there.csv"
    assert resolved.data.excluded == "both.csv"
    assert resolved.eval.boxes == str(tmp_path / "both.csv")


def test_every_folder_of_tasks_is_in_the_table_and_has_a_small_recipe():
    folders = {path.parent.name for path in ROOT.glob("tftrain/tasks/*/task.py")}
    assert folders == set(BUILT_IN_TASKS)
    for task in BUILT_IN_TASKS.keys() - {FIT}:
        assert make_config(f"{task}/small").task == task


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"train__epochs": 1e12}, "Lower train.epochs"),
        ({"train__steps": 10**9, "multigrid__short_cycle": True}, "Multigrid lays out"),
    ],
)
def test_a_run_that_is_too_long_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        make_schedule(make_config("video/small", **keys), 1000)


def test_an_own_key_that_is_nearly_the_engines_gets_a_warning_and_works(capsys):
    resolved = config.resolve(own_task_values() | {"optimizer.beta3": 0.5})
    assert resolved.optimizer.beta3 == 0.5
    assert "optimizer.beta3 is taken as a key of your task's own" in capsys.readouterr().out


@pytest.mark.parametrize(
    "lists", ["ImageSets/test.txt", "VOCdevkit/VOC2007/ImageSets/Main/cat_test.txt"]
)
def test_a_splits_name_is_not_taken_for_a_folder_that_happens_to_be_here(
    tmp_path, monkeypatch, lists
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test").mkdir()
    (tmp_path / "holdout").mkdir()
    (tmp_path / "root" / lists).parent.mkdir(parents=True)
    (tmp_path / "root" / lists).touch()
    unlisted = make_config("image/small", data__root="root", data__eval="holdout")
    assert unlisted.data.eval == str(tmp_path / "holdout")
    assert make_config("image/small", data__root="root", data__eval="test").data.eval == "test"
    explicit = make_config("image/small", data__root="root", data__eval="./test")
    assert explicit.data.eval == str(tmp_path / "test")
