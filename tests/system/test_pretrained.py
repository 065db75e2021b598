"""Runs that start from a transformer's checkpoint, and runs on a frozen backbone's features."""

import shutil

import keras
import numpy as np
import pytest

from tests.checkpoints import save_pretrained
from tests.graph.weight_loading import load_into
from tests.helpers import assert_same_state, column, command, evaluate, records, state, train
from tests.towers import tiny_data
from tftrain import InputError, UnreadableError, api
from tftrain.data import spill
from tftrain.data.training_pixels import TrainingPixels
from tftrain.engine.inference.runner import BatchRunner
from tftrain.rundir import forms
from tftrain.weights.sources import transformer_in

SIZES = {
    "data__crop": 16,
    "data__resize": 20,
    "train__steps": 4,
    "train__batch_size": 8,
    "train__tower_size": 4,
    "train__deterministic": True,
    "schedule__name": "constant",
    "schedule__warmup": 0,
    "eval__every": 4,
    "eval__batch_size": 3,
    "eval__pictures": False,
    "log.every": 1,
}
FINE_TUNING = {
    "model__stochastic_depth": 0.3,
    "optimizer__layer_decay": 0.8,
    "data__rand_augment": 2,
    "train__mixup": 0.5,
    "train__cutmix": 1,
    "data__balance": True,
}


def frames(input_shape):
    return keras.Sequential([keras.Input(input_shape), keras.layers.Conv2D(4, 5, strides=4)])


def train_on(task, workdir, weights, devices=1, **keys):
    given = {"data__root": tiny_data(task), "init__weights": weights}
    return train(workdir, recipe=f"{task}/small", devices=devices, **SIZES | given | keys)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    for task in ("image", "video", "reid"):
        tiny_data(task)  # Beside the shared cache, so that it outlasts this test.
    monkeypatch.setenv("TFTRAIN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def computed(monkeypatch):
    """Counts the batches of pixels that a pass has put through a backbone."""
    batches = []
    run = BatchRunner._run

    def counting(runner, weights, sources):
        if any(array.dtype == np.uint8 for array in runner.template.values()):
            batches.extend(sources)
        return run(runner, weights, sources)

    monkeypatch.setattr(BatchRunner, "_run", counting)
    return batches


@pytest.mark.parametrize(("task", "name"), [("image", "dinov2"), ("video", "videomae")])
def test_a_transformer_is_one_run_on_any_devices_and_needs_its_weights_only_once(
    tmp_path, task, name
):
    weights = save_pretrained(tmp_path / "weights", name)
    whole = train_on(task, tmp_path / "whole", weights, **FINE_TUNING)
    moved = train_on(task, tmp_path / "moved", weights, devices=2, train__steps=2, **FINE_TUNING)
    shutil.rmtree(weights)
    train_on(task, moved, weights, **FINE_TUNING)
    assert_same_state(state(moved), state(whole))
    assert "mean_class_accuracy" in records(whole, "eval")[0]
    formats = ("savedmodel", "keras", "litert", "onnx") if task == "image" else ("savedmodel",)
    for form in formats:  # Each is checked against the live model before it is written.
        suffix = {"keras": ".keras", "litert": ".tflite", "onnx": ".onnx"}.get(form, "")
        assert api.export(moved, form, tmp_path / f"export{suffix}").exists()


def test_a_run_is_the_start_of_another_at_another_size(tmp_path, capsys):
    first = train_on("image", tmp_path / "first", save_pretrained(tmp_path / "weights", "vit"))
    assert (
        command(
            "check",
            "",
            "--config=reid/small",
            "--noread",
            init__weights=first / "best",
            data__crop=24,
            data__root=tiny_data("reid"),
        )
        == 0
    )
    output = capsys.readouterr().out
    assert "Network: vit, with 2 blocks of width 24, 3 heads" in output
    assert "resized from 4x4 patches to 6x6" in output


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ("image", {"train__trainable": "head", "eval__crops": 3}),
        ("video", {"train__trainable": "head", "eval__clips": 2, "data__frames": 3}),
        ("reid", {"train__trainable": "embedding,proxy_nca"}),
    ],
)
def test_cached_features_give_the_uncached_run(tmp_path, capsys, task, keys):
    weights = save_pretrained(tmp_path / "weights", "dinov2")
    keys = keys | {"data__views": 3}
    cached = train_on(task, tmp_path / "cached", weights, **keys)
    assert "Features: computed once" in capsys.readouterr().out
    plain = train_on(task, tmp_path / "plain", weights, train__cache_features=False, **keys)
    assert "since train.cache_features is off" in capsys.readouterr().out
    assert column(cached, "loss") == pytest.approx(column(plain, "loss"), rel=1e-3)
    assert records(cached, "eval")[0] == pytest.approx(records(plain, "eval")[0], rel=1e-2)


@pytest.mark.usefixtures("own_cache")
def test_features_are_computed_once_and_a_lost_cache_changes_nothing(tmp_path, computed):
    weights = save_pretrained(tmp_path / "weights", "vit")
    keys = {"train__trainable": "head", "data__views": 2, "eval__every": 2}
    whole = train_on("image", tmp_path / "whole", weights, **keys)
    assert len(computed) == 5  # Of four views: 8 training images twice, and 4 to evaluate.
    moved = train_on("image", tmp_path / "moved", weights, train__steps=2, **keys)
    evaluate(moved, "--name=again")
    train_on("image", tmp_path / "other_head", weights, model__dropout=0, seed=1, **keys)
    assert len(computed) == 5
    shutil.rmtree(spill.folder())
    train_on("image", moved, weights, devices=2, **keys)
    assert len(computed) == 10
    assert_same_state(state(moved), state(whole))
    assert records(moved, "eval") == records(whole, "eval")

    # The same arrays with other heads are another network.
    other = save_pretrained(tmp_path / "other", "vit", num_attention_heads=2)
    train_on("image", tmp_path / "heads", other, **keys)
    assert len(computed) == 15


@pytest.mark.usefixtures("own_cache")
def test_an_unreadable_image_has_the_stand_in_that_it_has_without_the_cache(tmp_path):
    data = shutil.copytree(tiny_data("image"), tmp_path / "data")
    for split in ("train", "val"):
        min((data / split).glob("*/*")).write_bytes(b"no image")
    keys = {"data__root": data, "data__max_unreadable": 0.5, "data__views": 1}
    keys |= {
        "model__name": "resnet",
        "model__depth": 10,
        "model__width": 2,
        "model__probes": "stage1,pool",
    }
    cached = train_on("image", tmp_path / "cached", "", **keys)
    plain = train_on("image", tmp_path / "plain", "", train__cache_features=False, **keys)
    assert column(cached, "unreadable") == column(plain, "unreadable") != [0] * 4
    assert column(cached, "loss") == pytest.approx(column(plain, "loss"), rel=1e-3)
    assert column(cached, "unreadable", "eval") == [1]


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"data__views": 0}, "data.views is 0"),
        ({"train__mixup": 1}, "mixup and CutMix"),
        ({"model__stochastic_depth": 0.5}, "the backbone has dropout, stochastic depth"),
    ],
)
def test_the_plan_says_why_a_frozen_backbone_is_not_cached(tmp_path, capsys, keys, reason):
    frozen = {"init__weights": save_pretrained(tmp_path, "vit"), "train__trainable": "head"}
    keys = SIZES | frozen | {"data__views": 1, "data__root": tiny_data("image")} | keys
    assert command("check", "", "--config=image/small", "--noread", **keys) == 0
    assert f"Features: computed at each step, since {reason}" in capsys.readouterr().out


def test_features_that_outgrow_the_spill_folder_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv(spill.VARIABLE, "1e-6")
    weights = save_pretrained(tmp_path / "weights", "vit")
    with pytest.raises(InputError, match=r"train\.cache_features=false"):
        train_on("image", tmp_path / "run", weights, train__trainable="head", data__views=1)
    assert not (tmp_path / "run").exists()


def test_your_own_image_network_learns_under_the_temporal_head(tmp_path):
    own = {"model__name": f"{__name__}:frames", "model__per_frame": True, "checkpoint__every": 2}
    run = train_on("video", tmp_path / "run", "", **own)
    (kernel,) = (
        name for name in state(run) if name.startswith("model/backbone") and "kernel" in name
    )
    assert state(run)[kernel].shape == (5, 5, 3, 4)
    assert (state(run)[kernel] != state(run, 2)[kernel]).any()
    assert api.export(run, "keras", tmp_path / "model.keras").exists()


def test_an_export_says_which_transformer_it_is_and_never_stands_in_for_its_run(tmp_path):
    weights = save_pretrained(tmp_path / "weights", "vit")
    run = train_on("image", tmp_path / "run", weights, train__steps=2)
    export = api.export(run, "safetensors", run / "model.safetensors")
    assert forms.is_our_output(export)
    moved = shutil.copy(export, tmp_path)
    assert transformer_in(moved) == transformer_in(str(run))
    assert transformer_in(moved)["transformer.heads"] == 3
    train_on("image", run, weights)
    report = load_into(api.load_model(run), run)
    np.testing.assert_array_equal(report.loaded["head/kernel"], state(run)["model/head/kernel"])


@pytest.mark.usefixtures("own_cache")
def test_an_image_that_is_away_for_a_moment_of_the_pass_is_still_trained_on(tmp_path, monkeypatch):
    load_view = TrainingPixels.load_view
    failures = iter([UnreadableError("away")] * 2)  # A load is tried twice.

    def flaky(split, index, view):
        if index == 7 and (failure := next(failures, None)):
            raise failure
        return load_view(split, index, view)

    monkeypatch.setattr(TrainingPixels, "load_view", flaky)
    weights = save_pretrained(tmp_path / "weights", "vit")
    run = train_on("image", tmp_path / "run", weights, train__trainable="head", data__views=1)
    assert next(failures, None) is None
    assert column(run, "unreadable") == [0] * 4
