"""Each task through check, train, evaluate, predict and export, as a user goes."""

import csv
import dataclasses
import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.configs import TOY, make_config
from tests.helpers import command, evaluate, records, run_script, train
from tftrain import InputError, api, config
from tftrain.deploy import formats
from tftrain.errors import RunError
from tftrain.loading.batches import load_padded
from tftrain.rundir.destination import Destination
from tftrain.rundir.pictures import save_picture
from tftrain.rundir.run import RunDir
from tftrain.tasks import make_task
from tftrain.tasks.action.synthetic import write_actors
from tftrain.tasks.image.synthetic import write_shapes
from tftrain.tasks.lidar.synthetic import write_streets
from tftrain.tasks.points.synthetic import write_solids
from tftrain.tasks.reid.synthetic import write_identities
from tftrain.tasks.video.synthetic import write_moving_shapes


@dataclasses.dataclass(frozen=True)
class Case:
    write_data: Callable[[Path], None]
    unlabelled: str  # What to predict on, below the data.
    picture: str  # One that the task draws for TensorBoard.
    keys: dict
    to_scores: Callable | None = None  # From the logits to the scores that an export serves.
    examples: int = 3  # How many distinct ones the export is tried on.


softmax = functools.partial(scipy.special.softmax, axis=-1)
NARROW = {"model__width": 2, "train__batch_size": 8, "train__tower_size": 8}
CASES = {
    "video": Case(
        functools.partial(write_moving_shapes, counts=(2, 1)), "val", "confusion", NARROW, softmax
    ),
    "action": Case(
        functools.partial(write_actors, multi_label=True, counts=(6, 6)),
        "val.csv",
        "key_frames",
        NARROW,
        scipy.special.expit,
    ),
    "image": Case(write_shapes, "val/star", "examples", NARROW, softmax),
    "reid": Case(write_identities, "image_query", "rank_lists", NARROW),
    "lidar": Case(
        functools.partial(write_streets, counts=(3, 2)),
        "training",
        "birds_eye",
        {"model__width": 4, "data__points": 1024, "eval__min_score": 0},
        examples=2,  # The size of its towers. XLA compiles point search anew for each size.
    ),
    "points": Case(
        functools.partial(write_solids, counts=(2, 1)),
        "cone",
        "examples",
        NARROW | {"model__width": 4, "train__tower_size": 2, "eval__batch_size": 3},
        softmax,
    ),
}
SERVE = """
import sys, numpy as np, tensorflow as tf
model = tf.saved_model.load(folder + "/saved")
inputs = {name: tf.constant(array) for name, array in np.load(folder + "/inputs.npz").items()}
np.savez(folder + "/served.npz", **model.signatures["serving_default"](**inputs))
assert "tftrain" not in sys.modules
"""


def tags(folder):
    return EventAccumulator(str(folder)).Reload().Tags()


@pytest.mark.parametrize("name", CASES)
def test_from_a_folder_of_data_to_a_deployed_model(tmp_path, name, capsys):
    case = CASES[name]
    data = tmp_path / "data"
    run = tmp_path / "run"
    recipe = f"{name}/small"
    keys = case.keys | {"data__root": data, "train__steps": 2}
    case.write_data(data)

    assert_check_passes_and_draws(run, recipe, keys, capsys)
    train(run, recipe=recipe, devices=2 if name == "lidar" else 1, eval__every=0, **keys)
    evaluate(run, f"--predictions={tmp_path / 'predictions'}")
    assert np.isfinite(records(run, "eval")[0]["score"])
    assert case.picture in tags(run / "eval")["tensors"]
    inputs, live = live_inputs_and_predictions(run, case.examples)

    moved = data.rename(tmp_path / "moved")  # Nothing from here on may need the run's data.
    assert_predict_agrees_with_evaluate(name, run, moved / case.unlabelled)
    assert_saved_model_serves(case, run, inputs, live)
    assert not command("export", run, f"--output={tmp_path / 'model.keras'}")
    if name in ("image", "action"):
        assert not command("export", run, f"--output={tmp_path / 'model.tflite'}")
    elif name == "points":
        for suffix, target in (("tflite", "LiteRT"), ("onnx", "ONNX")):
            with pytest.raises(InputError, match=f"does not convert to {target}"):
                command("export", run, f"--output={tmp_path}/model.{suffix}")
            assert not any(tmp_path.glob(f"*.{suffix}*"))


def assert_check_passes_and_draws(run, recipe, keys, capsys):
    sheet = run.parent / "sheet.png"
    diagram = run.parent / "model.png"
    flags = [f"--config={recipe}", f"--contact_sheet={sheet}", f"--diagram={diagram}"]
    assert not command("check", run, *flags, **keys)
    assert "No faults found" in capsys.readouterr().out
    assert not run.exists()
    for picture in (sheet, diagram):
        assert np.asarray(Image.open(picture)).std() > 5


def live_inputs_and_predictions(run, examples):
    """Returns three rows of real inputs under the export's names, and evaluation's outputs."""
    task = make_task(config.resolve(RunDir(run).read().values))
    batch = load_padded(task.open_split("eval"), 0, examples, 0).arrays
    live = dict(task.predict(api.load_model(run), batch))
    if "class" in live:  # The image task names its logits after their head.
        live["logits"] = live.pop("class")
    pixels = batch["views"][:, 0] if "views" in batch else batch.get("clip")
    offered = batch | {"clips": pixels, "images": pixels}
    rows = np.arange(3) % examples
    inputs = {name: offered[name][rows] for name in task.serving_example()}
    return inputs, {name: np.asarray(value)[rows] for name, value in live.items()}


def assert_predict_agrees_with_evaluate(name, run, unlabelled):
    evaluated = run.parent / "predictions"
    output = run.parent / ("results" if name == "lidar" else "out.csv")
    assert not command("predict", run, f"--input={unlabelled}", f"--output={output}")
    if name == "lidar":
        assert (output / "000004.txt").read_text() == (evaluated / "000004.txt").read_text() != ""
    elif name == "action":
        assert output.read_text() == (evaluated / "results.csv").read_text() != ""
    else:
        rows = csv.DictReader(output.read_text().splitlines())
        assert {unlabelled / row["file"] for row in rows} == set(unlabelled.rglob("*.*"))


def assert_saved_model_serves(case, run, inputs, live):
    """Serves the export in a process that never imports tftrain."""
    folder = run.parent
    assert not command("export", run, f"--output={folder / 'saved'}")
    assert json.loads((folder / "saved/classes.json").read_text()) == RunDir(run).read().classes
    np.savez(folder / "inputs.npz", **inputs)
    run_script(SERVE, folder=str(folder))
    served = np.load(folder / "served.npz")
    if case.to_scores:
        live = live | {"scores": case.to_scores(live["logits"])}
    description = json.loads((folder / "saved/serving.json").read_text())
    assert served.keys() == description["outputs"].keys()
    assert inputs.keys() == description["inputs"].keys()
    assert all(step["rule"] for step in description["preprocessing"].values())
    for name, output in served.items():
        np.testing.assert_allclose(output, live[name].reshape(output.shape), atol=1e-4)


@pytest.fixture(scope="module")
def awkward_names(tmp_path_factory):
    """Returns a run on classes and files that look like formulas or markup, and its keys."""
    folder = tmp_path_factory.mktemp("names")
    for number, name in enumerate(("=1+1", "<b>é")):
        (folder / "data" / name).mkdir(parents=True)
        for shade in range(3):
            image = Image.new("RGB", (9, 9), (200 * number, shade, 0))
            image.save(folder / "data" / name / f"@{shade}.png")
    keys = NARROW | {"data__root": folder / "data", "train__steps": 1, "eval__every": 0}
    return train(folder / "run", recipe="image/small", **keys), keys


def test_names_stay_text_in_predictions(awkward_names, tmp_path):
    run, keys = awkward_names
    inputs = shutil.copytree(keys["data__root"] / "=1+1", tmp_path / "inputs")
    (inputs / "broken.png").write_text("no picture")
    for name in ("out.csv", "out.json"):
        command("predict", run, f"--input={inputs}", f"--output={tmp_path / name}")

    rows = list(csv.DictReader((tmp_path / "out.csv").read_text(encoding="utf-8").splitlines()))
    assert {row["class"] for row in rows} == {"'=1+1", "<b>é"}
    assert rows[0]["file"] == "'@0.png"
    outputs = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))
    assert outputs["broken.png"] is None
    assert sum(entry["score"] for entry in outputs["@0.png"]) == pytest.approx(1, abs=1e-5)


def test_exported_weights_load_again(awkward_names, tmp_path):
    run, keys = awkward_names
    weights = tmp_path / "weights.safetensors"
    command("export", run, "--format=safetensors", f"--output={weights}")
    again = tmp_path / "again"
    train(again, recipe="image/small", optimizer__lr=0, init__weights=weights, **keys)
    np.testing.assert_array_equal(
        api.load_model(again).get_layer("head").kernel, api.load_model(run).get_layer("head").kernel
    )


def test_an_export_does_not_replace_a_folder_of_other_files(awkward_names):
    run, keys = awkward_names
    with pytest.raises(InputError, match="holds other files"):
        command("export", run, f"--output={keys['data__root']}")


def test_an_own_task_from_python_with_all_that_tensorboard_shows(tmp_path, capsys):
    run = tmp_path / "run"
    keys = {"eval.every": 3, "log.histogram_every": 6, "log.profile": (2, 3), "log.every": 5}
    record = api.train(make_config(), run, keys, devices="cpu:2")
    assert record["step"] == 6
    assert "Last eval at step 6" in capsys.readouterr().out
    assert api.evaluate(run, devices="cpu") == record
    assert api.evaluate(run, {"data.eval_examples": 4}, checkpoint=3)["examples"] == 4

    assert tags(run / "train")["graph"]
    assert "body/kernel" in tags(run / "train")["tensors"]
    assert "_hparams_/session_start_info" in tags(run)["tensors"]
    assert any(run.glob("train/plugins/profile/*/*.xplane.pb"))


@pytest.fixture(scope="module")
def toy_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("toy") / "run", train__steps=1)


def test_an_own_tasks_export_takes_only_its_input(toy_run, tmp_path, capsys):
    command("export", toy_run, f"--output={tmp_path / 'saved'}")
    printed = capsys.readouterr().out
    assert "Input x: float32 [batch, 5]" in printed
    assert "label" not in printed


def test_predict_names_the_method_that_an_own_task_lacks(toy_run, tmp_path):
    with pytest.raises(InputError, match="open_inputs"):
        command("predict", toy_run, f"--input={TOY}", f"--output={tmp_path / 'out.json'}")


def test_an_export_that_differs_from_the_live_model_is_not_written(toy_run, tmp_path, monkeypatch):
    def write_with_an_error(serving, path):
        outputs = formats.write_saved_model(serving, path)
        return {name: output + 0.01 for name, output in outputs.items()}

    monkeypatch.setitem(formats.FORMATS, "savedmodel", write_with_an_error)
    with pytest.raises(RunError, match="differs from the live model"):
        command("export", toy_run, f"--output={tmp_path / 'saved'}")
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_its_own_kind_even_below_a_name_with_brackets(toy_run, tmp_path):
    for name in ("saved", "saved", "model.safetensors", "model.safetensors"):
        assert not command("export", toy_run, f"--output={tmp_path / '[a]' / name}")
    written = {path.name for path in (tmp_path / "[a]").iterdir()}
    assert written == {"saved", "model.safetensors", "model.safetensors.json", "model.classes.json"}


def test_another_programs_saved_model_is_replaced_only_with_overwrite(toy_run, tmp_path):
    (tmp_path / "assets").mkdir()
    for name in ("saved_model.pb", "assets/vocabulary.txt"):
        (tmp_path / name).write_text("theirs")
    with pytest.raises(InputError, match="--overwrite"):
        command("export", toy_run, f"--output={tmp_path}")
    assert (tmp_path / "assets/vocabulary.txt").read_text() == "theirs"
    assert not command("export", toy_run, f"--output={tmp_path}", "--overwrite")
    assert (tmp_path / "classes.json").exists()


@pytest.mark.parametrize("name", ["sheet.png", "sheet.jpg", "sheet.pdf"])
def test_a_picture_from_check_is_known_as_ours(tmp_path, name):
    file = Destination(str(tmp_path / name), "--diagram", is_folder=False, overwrite=False)
    for side in (8, 9):
        save_picture(np.zeros((side, side, 3), np.uint8), file)
    Image.new("RGB", (20, 20)).save(file.path)
    with pytest.raises(InputError, match="--overwrite"):
        file.check_replaceable()
