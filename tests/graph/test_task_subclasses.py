"""A user's subclass of a built-in task has its keys, and can add to its losses."""

import importlib

import numpy as np
import pytest

import tftrain
from tftrain import InputError
from tftrain.config import flatten, resolve
from tftrain.config.task_spec import keys_of
from tftrain.tasks import BUILT_IN_TASKS
from tftrain.tasks.image import ImageTask
from tftrain.tasks.video import VideoTask


class Images(ImageTask):
    config_keys = (tftrain.Key("train.penalty", 0.5, maximum=1),)


class Narrow(Images):
    config_keys = (tftrain.Key("model.width", 0.25),)


class Videos(VideoTask):
    def build_model(self):
        return None


def config_of(task_class, values=None, overrides=None):
    return resolve({"task": f"{__name__}:{task_class.__name__}"} | (values or {}), overrides)


def test_it_has_the_built_in_keys_and_its_own():
    expected = flatten(tftrain.default_config("image")) | {"train.penalty": 0.5}
    task = f"{__name__}:Images"
    assert flatten(tftrain.default_config(task)) == expected | {"task": task}
    assert keys_of(task)["eval.crops"] == keys_of("image")["eval.crops"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model.depth": "19"}, "must be one of 10, 18"),
        ({"train.penalty": "2"}, "at most 1"),
        ({"model.name": "small_cnn", "model.probes": "pool"}, "model.name=resnet only"),
    ],
)
def test_their_limits_and_rules_hold(overrides, message):
    with pytest.raises(InputError, match=message):
        config_of(Narrow, overrides=overrides)


def test_a_declared_key_replaces_an_inherited_one():
    assert config_of(Narrow, overrides={"model.width": "0.75"}).model.width == 0.75


def test_a_released_program_may_mean_something_else_by_a_built_in_key(capsys):
    config = config_of(Videos, {"model.name": "x3d", "model.width": 0.5}, {"model.depth": "7"})
    assert (config.model.name, config.model.width, config.model.depth) == ("x3d", 0.5, 7)
    assert "model.width is taken as a key of your task's own" in "".join(capsys.readouterr())


@pytest.mark.parametrize("name", ["action", "image", "lidar", "points", "reid", "video"])
def test_the_outputs_of_the_one_forward_pass_go_to_losses_from_outputs(name):
    base = getattr(importlib.import_module(f"tftrain.tasks.{name}"), BUILT_IN_TASKS[name])
    passes = []

    class Extended(base):
        def losses_from_outputs(self, outputs, batch):
            return {"mine": outputs}, {}

    def model(inputs, training):
        passes.append(training)
        return "outputs"

    batch = dict.fromkeys(["image", "clip", "points", "boxes", "real"], np.zeros(1))
    assert Extended(resolve({"task": name})).losses(model, batch) == ({"mine": "outputs"}, {})
    assert passes == [True]
