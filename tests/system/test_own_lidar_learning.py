"""From one's own scans to predictions and an export, with nothing but `data.root` and sizes."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from tests.helpers import command, records, train
from tftrain.tasks.lidar.custom.labels import read_objects
from tftrain.tasks.lidar.custom.synthetic import write_yards


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """It has the run, and its predictions for an unseen scan. The data is gone."""
    folder = tmp_path_factory.mktemp("yards")
    write_yards(folder / "data", counts=(8, 2))
    sizes = {"data__points": 8192, "data__window": 32, "model__cell": 0.3, "model__width": 12}
    keys = {"data__root": folder / "data", "train__steps": 250, "train__tower_size": 4}
    train(folder / "run", recipe="lidar/custom", eval__overlap=0.25, **sizes, **keys)
    for name in ("points/000009.npy", "labels/000009.txt"):
        shutil.copy(folder / "data" / name, folder)
    shutil.rmtree(folder / "data")
    flags = [f"--input={folder}/000009.npy", f"--output={folder}/found"]
    assert not command("predict", folder / "run", *flags)
    return folder


def test_it_finds_objects_all_round_in_the_labels_frame(folder):
    (record,) = records(folder / "run", "eval")
    assert record["map_bev"] > 0.6
    truth = read_objects(folder / "000009.txt")
    found = read_objects(folder / "found/000009.txt", are_results=True)
    distances = np.linalg.norm(truth.boxes[:, None, :3] - found.boxes[:, :3], axis=-1)
    is_found = ((distances < 0.5) & (truth.names[:, None] == found.names)).any(1)
    is_behind = truth.boxes[:, 0] < 0
    assert is_found[is_behind].mean() > 0.6
    assert is_found[~is_behind].mean() > 0.6


def test_onnx_finds_the_same_in_the_raw_scan(folder):
    assert not command("export", folder / "run", f"--output={folder}/model.onnx")
    description = json.loads((folder / "model.onnx.json").read_text())
    scan = np.load(folder / "000009.npy")
    padding = description["preprocessing"]["sample"]["count"] - len(scan)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = {"points": np.pad(scan, [(0, padding), (0, 0)])[None]}
    (boxes,), (classes,) = session.run(["boxes", "classes"], inputs)
    found = read_objects(folder / "found/000009.txt", are_results=True)
    assert_allclose(boxes[classes >= 0], found.boxes, atol=1e-3)
    assert np.take(description["classes"], classes[classes >= 0]).tolist() == found.names.tolist()
