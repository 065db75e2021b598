"""The examples of docs/own_network.md, through the commands."""

import shlex
import shutil
import sys

import keras
import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

from tests.configs import ROOT, make_config
from tests.helpers import assert_same_state, command, evaluate, records, state, train
from tests.system.test_docs import blocks
from tftrain import api
from tftrain.tasks import make_task
from tftrain.tasks.video.synthetic import write_moving_shapes

PAGE = "docs/own_network.md"
APPLICATION, SMALL_NETWORKS, SUBCLASS, SCORER, OUR_LAYERS = blocks(PAGE, "python")
QUICK = {"train__steps": 2, "train__batch_size": 4, "train__tower_size": 2, "eval__batch_size": 4}


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Returns a function that saves a module where Python finds it."""
    names = []

    def save_module(name, source):
        names.append(name)
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return tmp_path / f"{name}.py"

    yield save_module
    for name in names:
        sys.modules.pop(name, None)


def test_a_keras_application_gets_its_own_preprocessing_as_the_plan_says(save):
    save("my_network", APPLICATION)
    flags = shlex.split(blocks(PAGE, "sh")[0])
    keys = dict(flag.removeprefix("--config.").split("=") for flag in flags if "--config." in flag)
    task = make_task(make_config("image/small", **keys))
    task.classes = ["a", "b"]
    model = task.build_model()
    assert f"\n{task._lines_for_plan()[0]}\n" in (ROOT / PAGE).read_text()

    pixels = np.random.default_rng(0).uniform(0, 255, (2, 32, 32, 3)).astype(np.float32)
    expected = keras.applications.mobilenet.preprocess_input(pixels.copy())
    np.testing.assert_allclose(model.get_layer("pixels")(pixels), expected, atol=1e-6)


def test_a_run_is_checked_trained_resumed_evaluated_applied_and_exported(save, tmp_path, capsys):
    save("small_networks", SMALL_NETWORKS)
    videos = tmp_path / "videos"
    write_moving_shapes(videos, counts=(1, 1))
    keys = QUICK | {"model__name": "small_networks:each_frame", "data__root": videos}
    keys |= {"data__frames": 2, "checkpoint__every": 1}
    assert not command("check", "", "--config=video/small", **keys)
    assert "Network: small_networks:each_frame maps" in capsys.readouterr().out

    run = train(tmp_path / "run", recipe="video/small", eval__every=0, **keys)
    unbroken = state(run)
    assert (unbroken["model/head/kernel"] != state(run, 1)["model/head/kernel"]).any()
    shutil.rmtree(run / "checkpoints/00000002")
    train(run, recipe="video/small", devices=2, eval__every=0, **keys)
    assert_same_state(state(run), unbroken)

    evaluate(run)
    predictions = api.predict(run, videos / "val", devices="cpu")
    top_classes = softmax(predictions["logits"], -1).mean(1).argmax(1)
    assert records(run, "eval")[0]["top1"] == np.mean(top_classes == np.arange(4))

    exported = api.load_model(api.export(run, "keras", tmp_path / "model.keras"))
    np.testing.assert_array_equal(exported.get_layer("head").kernel, unbroken["model/head/kernel"])


def test_the_network_on_points_makes_its_own_logits(save):
    save("small_networks", SMALL_NETWORKS)
    task = make_task(make_config("points/small", model__name="small_networks:tiny_pointnet"))
    task.classes = ["a", "b"]
    shapes = [weight.shape for weight in task.build_model().weights]
    assert shapes == [(3, 64), (64,), (64, 2), (2,)]


def test_a_subclass_adds_a_loss_and_a_metric_and_hears_of_an_unread_key(save, tmp_path, capsys):
    typo = "    config.train.logit_penalti = 1.0\n    return config"
    recipe = save("calibrated", SUBCLASS.replace("    return config", typo) + "\n\n" + SCORER)
    images = tmp_path / "images"
    for number, folder in enumerate(["train/a", "train/b", "val/a", "val/b"] * 3):
        (images / folder).mkdir(parents=True, exist_ok=True)
        Image.new("L", (28, 28), 20 * number).save(images / folder / f"{number}.png")
    run = train(tmp_path / "run", recipe=recipe, data__root=images, log__every=1, **QUICK)
    assert "train.logit_penalti seems to have no effect" in "".join(capsys.readouterr())
    first = records(run)[0]
    assert first["loss/penalty"] > 0
    assert first["loss"] == pytest.approx(first["loss/class"] + first["loss/penalty"])

    (whole,) = records(run, "eval")
    logits = api.predict(run, images / "val", devices="cpu")["class"]
    assert whole["confidence"] == pytest.approx(softmax(logits, 1).max(1).mean())
    streamed = api.evaluate(run, {"task": "calibrated:Streamed"}, devices="cpu")
    for name in ("top1", "loss", "confidence"):
        assert streamed[name] == pytest.approx(whole[name])


def test_our_networks_and_layers_work_in_a_users_model():
    names = {}
    exec(OUR_LAYERS, names)
    assert names["model"](np.zeros((1, 64, 64, 3))).shape == (1, 16, 16, 21)
