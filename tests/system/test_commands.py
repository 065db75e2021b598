"""Each task through check, train, evaluate, predict and export, as a user goes."""

import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.configs import TOY, make_config
from tests.helpers import command, evaluate, records, run_script, train
from tftrain import InputError, api, config
from tftrain.deploy import formats
from tftrain.errors import RunError
from tftrain.loading.batches import load_padded
from tftrain.rundir.run import RunDir
from tftrain.tasks import make_task
from tftrain.tasks.action import synthetic as synthetic_actions
from tftrain.tasks.image import synthetic as synthetic_images
from tftrain.tasks.lidar import synthetic as synthetic_points
from tftrain.tasks.video import synthetic as synthetic_video

# Per task: its data, what to predict on, a picture that it draws, and keys that make it quick.
CASES = {
    "video": (
        lambda x: synthetic_video.write_moving_shapes(x, counts=(2, 1)),
        "val",
        "confusion",
        {},
    ),
    "action": (
        lambda x: synthetic_actions.write_actors(x, True, (6, 6)),
        "val.csv",
        "key_frames",
        {},
    ),
    "image": (synthetic_images.write_shapes, "val/star", "examples", {}),
    "reid": (synthetic_images.write_identities, "image_query", "rank_lists", {}),
    "lidar": (
        lambda x: synthetic_points.write_streets(x, (3, 2)),
        "training",
        "birds_eye",
        {"data__points": 1024, "eval__min_score": 0},
    ),
    "points": (lambda x: synthetic_points.write_solids(x, (2, 1)), "cone", "examples", {}),
}
SERVE = """
import sys, numpy as np, tensorflow as tf
model = tf.saved_model.load(folder + "/saved")
inputs = {name: tf.constant(x) for name, x in np.load(folder + "/inputs.npz").items()}
np.savez(folder + "/served.npz", **model.signatures["serving_default"](**inputs))
assert "tftrain" not in sys.modules
"""


def tags(folder):
    return EventAccumulator(str(folder)).Reload().Tags()


def live_inputs_and_predictions(run):
    """Three real examples, under the export's names, and what evaluation makes of them."""
    task = make_task(config.resolve(RunDir(run).read().values))
    batch = load_padded(task.open_split("eval"), 0, 3, 0).arrays
    live = task.predict(api.load_model(run), batch)
    pixels = batch["views"][:, 0] if "views" in batch else batch.get("clip")
    offered = batch | {"clips": pixels, "images": pixels}
    live = {"logits" if name == "class" else name: np.asarray(x) for name, x in live.items()}
    return {name: offered[name] for name in task.serving_example()}, live


@pytest.mark.parametrize("name", CASES)
def test_from_a_folder_of_data_to_a_deployed_model(tmp_path, name, capsys):
    write, unlabelled, picture, keys = CASES[name]
    write(data := tmp_path / "data")
    run, recipe = tmp_path / "run", f"{name}/small"
    keys = keys | {
        "data__root": data,
        "model__width": 4 if name in ("lidar", "points") else 2,
        "train__steps": 2,
    }
    pictures = [f"--contact_sheet={tmp_path}/sheet.png", f"--diagram={tmp_path}/model.png"]
    assert not command("check", run, f"--config={recipe}", *pictures, **keys)
    assert "No faults found" in capsys.readouterr().out and not run.exists()
    assert all(np.asarray(Image.open(tmp_path / x)).std() > 5 for x in ("sheet.png", "model.png"))
    train(run, recipe=recipe, devices=2 if name == "lidar" else 1, eval__every=0, **keys)
    evaluate(run, f"--predictions={tmp_path / 'predictions'}")
    assert (
        np.isfinite(records(run, "eval")[0]["score"]) and picture in tags(run / "eval")["tensors"]
    )
    inputs, live = live_inputs_and_predictions(run)

    moved = data.rename(tmp_path / "moved")
    output = tmp_path / ("results" if name == "lidar" else "out.csv")
    command("predict", run, f"--input={moved / unlabelled}", f"--output={output}")
    if name == "lidar":
        assert (
            (output / "000004.txt").read_text()
            == (tmp_path / "predictions/000004.txt").read_text()
            != ""
        )
    elif name == "action":
        assert output.read_text() == (tmp_path / "predictions/results.csv").read_text() != ""
    else:
        files = {row["file"] for row in csv.DictReader(output.open())}
        assert {moved / unlabelled / x for x in files} == set((moved / unlabelled).rglob("*.*"))

    for path in ("saved", "model.keras"):
        command("export", run, f"--output={tmp_path / path}")
    assert json.loads((tmp_path / "saved/classes.json").read_text()) == RunDir(run).read().classes
    np.savez(tmp_path / "inputs.npz", **inputs)
    run_script(SERVE, folder=str(tmp_path))
    served = np.load(tmp_path / "served.npz")
    for key in served.keys() & live.keys() or [None]:
        np.testing.assert_allclose(served[key], live[key].reshape(served[key].shape), atol=1e-4)
    if name in ("image", "action"):
        assert not command("export", run, f"--output={tmp_path / 'model.tflite'}")
    elif name == "points":
        with pytest.raises(InputError, match="does not convert to LiteRT"):
            command("export", run, f"--output={tmp_path / 'model.tflite'}")
        assert not any(tmp_path.glob("*.tflite"))


def test_names_stay_text_and_the_weights_of_an_export_load_again(tmp_path):
    for number, name in enumerate(("=1+1", "<b>é")):
        (tmp_path / "data" / name).mkdir(parents=True)
        for shade in range(3):
            Image.new("RGB", (9, 9), (200 * number, shade, 0)).save(
                tmp_path / f"data/{name}/@{shade}.png"
            )
    keys = {"data__root": tmp_path / "data", "model__width": 2, "train__steps": 1}
    run = train(tmp_path / "run", recipe="image/small", **keys)
    (tmp_path / "data/=1+1/broken.png").write_text("no picture")
    for name in ("out.csv", "out.json"):
        command("predict", run, f"--input={tmp_path / 'data/=1+1'}", f"--output={tmp_path / name}")
    rows = list(csv.DictReader((tmp_path / "out.csv").open(encoding="utf-8")))
    assert {row["class"] for row in rows} == {"'=1+1", "<b>é"} and rows[0]["file"] == "'@0.png"
    answers = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))
    assert answers["broken.png"] is None
    assert sum(item["score"] for item in answers["@0.png"]) == pytest.approx(1, abs=1e-5)
    (tmp_path / "data/=1+1/broken.png").unlink()
    command("export", run, "--format=safetensors", f"--output={tmp_path / 'w.safetensors'}")
    again = train(
        tmp_path / "again",
        recipe="image/small",
        optimizer__lr=0,
        init__weights=tmp_path / "w.safetensors",
        **keys | {"eval__every": 0},
    )
    np.testing.assert_array_equal(
        *(api.load_model(x).get_layer("head").kernel for x in (run, again))
    )
    with pytest.raises(InputError, match="holds other files"):
        command("export", run, f"--output={tmp_path / 'data'}")


def test_an_own_task_from_python_with_all_that_tensorboard_shows(tmp_path, monkeypatch, capsys):
    keys = {"eval.every": 3, "log.histogram_every": 6, "log.profile": (2, 3), "log.every": 5}
    record = api.train(make_config(), run := tmp_path / "run", keys, devices="cpu:2")
    assert record["step"] == 6 and api.evaluate(run, devices="cpu") == record
    assert api.evaluate(run, {"data.eval_examples": 4}, checkpoint=3)["examples"] == 4
    assert all(x in capsys.readouterr().out for x in ["Last eval at step 6"])
    assert tags(run / "train")["graph"] and "body/kernel" in tags(run / "train")["tensors"]
    assert "_hparams_/session_start_info" in tags(run)["tensors"]
    assert any(run.glob("train/plugins/profile/*/*.xplane.pb"))
    command("export", run, f"--output={tmp_path / 'saved'}")
    printed = capsys.readouterr().out
    assert "Input x: float32 [batch, 5]" in printed and "label" not in printed
    with pytest.raises(InputError, match="open_inputs"):
        command("predict", run, f"--input={TOY}", f"--output={tmp_path / 'out.json'}")

    write = formats.write_saved_model
    monkeypatch.setitem(
        formats.FORMATS, "savedmodel", lambda *args: {k: x + 0.01 for k, x in write(*args).items()}
    )
    shutil.rmtree(tmp_path / "saved")
    with pytest.raises(RunError, match="differs from the live model"):
        command("export", run, f"--output={tmp_path / 'saved'}")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
