"""An output replaces our own earlier output, and neither a user's file nor an input."""

import errno
import json
import os
import pickle

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from tests.configs import make_config
from tftrain import InputError
from tftrain.errors import RunError
from tftrain.rundir.destination import Destination, inputs_of

LABEL = "Car 0.00 0 1.5 10 20 30 40 1.5 1.6 3.9 1 1.7 20 0.1"
CLASSES = "file,rank,class,score\na.png,1,cat,0.9\n"
OURS = {
    "classes.csv": CLASSES,
    "embeddings.csv": "file,embedding_0,embedding_1\na.png,0.1,0.2\n",
    "actions.csv": "abc,902,0.1,0.1,0.5,0.9,12,0.25\n",
    "classes_by_name.json": '{"bad.png": null, "a.png": [{"class": "cat", "score": 0.9}]}',
    "embeddings.json": '{"a.png": {"embedding": [0.1]}}',
    "actions.json": '[{"video": "a", "time": 1, "box": [], "scores": {}}]',
    "scores.json": '{"map": 0.1, "ap/sit": 0.1}',
    "kitti.json": '{"car_3d_easy_r40": 10.0}',
    "scores.out": '{"map": 0.1, "ap/sit": 0.1}',
    "predicted_classes.json": '{"a.png": [{"class": "cat", "score": 0.9}]}',
    "model.classes.json": '["cat", "dog"]',
    "000001.txt": f"{LABEL} 0.9\n",
    "000002.txt": "",
}
THEIRS = {
    "labels.csv": "file,label\na.png,cat\n",
    "ava_val.csv": "abc,902,0.1,0.1,0.5,0.9,12,3\n",
    "detections.csv": "abc,902,0.1,0.1,0.5,0.9,,0.97\n",
    "labels.json": '{"a.png": "cat"}',
    "coco.json": '{"images": [{"id": 1}]}',
    "classes.json": '["cat", "dog"]',
    "settings.json": '{"lr": 0.1, "notes": "mine"}',
    "notes.json": "not JSON",
    "000001.txt": f"{LABEL}\n",
    "model.keras": "a model",
}


def write(path, text=CLASSES, *, overwrite=False, inputs=()):
    destination = Destination(
        str(path), "--output", is_folder=False, overwrite=overwrite, inputs=inputs
    )
    with destination.writing() as draft:
        draft.write_text(text)


def new_output(name):
    if name.endswith(".json"):
        return OURS["classes_by_name.json"]
    return OURS["000001.txt"] if name.endswith(".txt") else CLASSES


@pytest.mark.parametrize("name", OURS)
def test_an_earlier_output_is_replaced_even_among_the_inputs(tmp_path, name):
    (tmp_path / name).write_text(OURS[name])
    write(tmp_path / name, "new", inputs=[tmp_path])
    assert (tmp_path / name).read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", THEIRS)
def test_another_file_is_replaced_only_with_overwrite(tmp_path, name):
    path = tmp_path / name
    path.write_text(THEIRS[name])
    with pytest.raises(InputError, match=f"{name}. Name another place, or pass --overwrite"):
        write(path, new_output(name))
    assert path.read_text() == THEIRS[name]
    write(path, "new", overwrite=True)
    assert path.read_text() == "new"


@pytest.mark.parametrize(
    "name", ["data/labels.csv", "link.csv", "boxes.csv", "run/config.json", "run/best/meta.json"]
)
def test_an_input_is_never_replaced(tmp_path, name):
    for file in ("data/labels.csv", "run/config.json", "run/best/meta.json"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("theirs")
    (tmp_path / "boxes.csv").write_text(OURS["actions.csv"])  # An output, but an input now.
    (tmp_path / "link.csv").symlink_to(tmp_path / "data/labels.csv")
    config = make_config(
        "action/small", data__root=tmp_path / "data", eval__boxes=tmp_path / "boxes.csv"
    )
    before = (tmp_path / name).read_text()
    with pytest.raises(InputError, match="own input"):
        write(tmp_path / name, overwrite=True, inputs=inputs_of(config, tmp_path / "run"))
    assert (tmp_path / name).read_text() == before


def test_one_label_in_a_folder_stops_all_of_its_results(tmp_path):
    before = {"000000.txt": "", "000001.txt": THEIRS["000001.txt"]}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    destination = Destination(str(tmp_path), "--output", is_folder=True, overwrite=False)
    with pytest.raises(InputError, match=r"000001\.txt"), destination.writing() as draft:
        for name in (*before, "000002.txt"):
            (draft / name).write_text(OURS["000001.txt"])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("out.csv", lambda path, rows: path.write_text("name,age\n" + "a,1\n" * rows)),
        ("out.tsv", lambda path, rows: path.write_text(f"row{rows}\t0.{rows}\n" * rows)),
        ("out.json", lambda path, rows: path.write_text(json.dumps({f"{rows}": {"age": 1}}))),
        ("out.npy", lambda path, rows: np.save(path, np.zeros((rows, 3)))),
        ("out.pkl", lambda path, rows: path.write_bytes(pickle.dumps(list(range(rows))))),
        ("out.npz", lambda path, rows: np.savez(path, ages=np.zeros(rows))),
        ("out.png", lambda path, rows: Image.new("L", (5, 7), rows).save(path)),
    ],
)
def test_a_users_task_may_write_its_own_form_again(tmp_path, name, save):
    save(tmp_path / name, 2)
    before = (tmp_path / name).read_bytes()
    destination = Destination(
        str(tmp_path / name),
        "--output",
        is_folder=False,
        overwrite=False,
        inputs=[tmp_path],
        has_any_form=True,
    )
    with destination.writing() as draft:
        save(draft, 30)
    assert (tmp_path / name).read_bytes() != before


def test_our_weights_are_told_from_others_by_their_metadata(tmp_path):
    path = tmp_path / "model.safetensors"
    destination = Destination(str(path), "--output", is_folder=False, overwrite=False)
    safetensors.numpy.save_file({"a": np.zeros(1)}, path, {"classes": "[]", "step": "1"})
    destination.check_replaceable()
    safetensors.numpy.save_file({"a": np.zeros(1)}, path)
    with pytest.raises(InputError, match="--overwrite"):
        destination.check_replaceable()


def test_a_full_disk_leaves_the_earlier_output(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text(CLASSES)
    destination = Destination(str(path), "--output", is_folder=False, overwrite=False)
    with pytest.raises(RunError, match="No space left"), destination.writing() as draft:
        draft.write_text("file,ra")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert path.read_text() == CLASSES
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("failing_step", ["flush", "move"])
def test_a_folder_that_cannot_take_its_place_leaves_the_earlier_one(
    tmp_path, monkeypatch, failing_step
):
    def fsync_on_a_full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    earlier = tmp_path / "model/saved_model.pb"
    earlier.parent.mkdir()
    earlier.write_text("earlier")
    destination = Destination(str(earlier.parent), "--output", is_folder=True, overwrite=True)
    with pytest.raises(RunError, match="is unchanged"), destination.replacing_folder() as draft:
        if failing_step == "flush":  # Otherwise there is no draft to move.
            draft.mkdir()
            (draft / earlier.name).write_text("new")
            monkeypatch.setattr(os, "fsync", fsync_on_a_full_disk)
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize("named", ["kitti/training/label_2", "disk/label_2"])
@pytest.mark.parametrize("label", [LABEL, f"{LABEL} 0.9", ""])
def test_labels_behind_a_link_are_inputs_whatever_their_form(tmp_path, named, label):
    (tmp_path / "disk/label_2").mkdir(parents=True)
    (tmp_path / "disk/label_2/000001.txt").write_text(label)
    (tmp_path / "kitti").mkdir()
    (tmp_path / "kitti/training").symlink_to(tmp_path / "disk")
    inputs = inputs_of(make_config("lidar/small", data__root=tmp_path / "kitti"))
    destination = Destination(
        str(tmp_path / named), "--output", is_folder=True, overwrite=True, inputs=inputs
    )
    with pytest.raises(InputError, match="own input"), destination.writing() as draft:
        (draft / "000001.txt").write_text(f"{LABEL} 0.5")
    assert (tmp_path / "disk/label_2/000001.txt").read_text() == label


def test_one_pdf_is_not_taken_for_an_earlier_version_of_another(tmp_path):
    path = tmp_path / "paper.pdf"
    path.write_text("%PDF-1.4\nA paper")
    destination = Destination(
        str(path), "--diagram", is_folder=False, overwrite=False, has_any_form=True
    )
    with pytest.raises(InputError, match="--overwrite"), destination.writing() as draft:
        draft.write_text("%PDF-1.4\nA diagram")
