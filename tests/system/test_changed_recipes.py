"""A run continues with the values of the shipped recipe that it began with."""

import json
import shutil

import pytest

from tests.configs import as_overrides
from tests.helpers import assert_same_state, column, command, state, train
from tftrain import InputError, api
from tftrain.config import recipes

QUICK = {"model__width": 2, "train__steps": 2, "checkpoint__every": 1, "eval__every": 0}

# Added to a recipe's file, this changes its learning rate.
NEXT_RELEASE = """
earlier = get_config

def get_config():
    config = earlier()
    config.optimizer.lr = 0.75
    return config
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "run", recipe="image/small", **QUICK)


@pytest.fixture
def interrupted(finished, tmp_path):
    run = shutil.copytree(finished, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/00000002")
    return run


@pytest.fixture
def changed_recipe(finished, tmp_path, monkeypatch):
    """Ships an image/small with another learning rate, and returns its file."""
    folder = shutil.copytree(recipes.recipes_folder(), tmp_path / "configs")
    file = folder / "image/small.py"
    file.write_text(file.read_text() + NEXT_RELEASE)
    monkeypatch.setattr(recipes, "recipes_folder", lambda: folder)
    return file


def stored_rate(run):
    return json.loads((run / "config.json").read_text())["config"]["optimizer"]["lr"]


@pytest.mark.parametrize("named_by", ["name", "path"])
def test_the_same_command_resumes_with_the_stored_values_and_says_so(
    finished, interrupted, changed_recipe, capsys, named_by
):
    recipe = "image/small" if named_by == "name" else changed_recipe
    train(interrupted, recipe=recipe, **QUICK)
    assert_same_state(state(interrupted), state(finished))
    message = f"optimizer.lr={stored_rate(finished):g} (the recipe now has 0.75)"
    assert message in capsys.readouterr().out


def test_the_recipe_outlives_a_resume_without_it_and_its_own_removal(
    finished, interrupted, changed_recipe, capsys
):
    assert command("train", interrupted, "--devices=cpu") == 0
    changed_recipe.unlink()
    api.train("image/small", interrupted, as_overrides(QUICK), devices="cpu")
    assert "no longer shipped" in capsys.readouterr().out
    assert column(interrupted, "loss") == column(finished, "loss")


def test_a_new_run_takes_the_changed_recipe(changed_recipe, tmp_path, capsys):
    run = train(tmp_path / "new", recipe="image/small", **QUICK)
    assert stored_rate(run) == 0.75
    assert "has changed" not in capsys.readouterr().out


def test_the_new_value_as_a_flag_is_refused(interrupted, changed_recipe):
    with pytest.raises(InputError, match=r"optimizer\.lr: .* -> 0\.75"):
        train(interrupted, recipe="image/small", optimizer__lr=0.75, **QUICK)


def test_the_new_value_in_a_users_own_file_is_refused(interrupted, changed_recipe):
    own_copy = shutil.copy(changed_recipe, interrupted.parent / "mine.py")
    with pytest.raises(InputError, match=r"optimizer\.lr: .* -> 0\.75"):
        train(interrupted, recipe=own_copy, **QUICK)
