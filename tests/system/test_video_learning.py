"""The video task learns from motion alone, and its model answers in all the ways that it can."""

import csv
import json
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import recall_score
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from tests.files import make_files
from tests.helpers import command, evaluate, records, train
from tests.system.test_docs import blocks
from tftrain import InputError, api
from tftrain.data.videos import decode
from tftrain.data.videos.encode import write_video
from tftrain.tasks.video.synthetic import write_moving_shapes

# Each class is the other played backwards, so a network that ignores order scores 0.5.
MOTIONS = {"falling": (0, 1), "rising": (0, -1)}
CLIP_FRAMES = 32
TINY = {"data__frames": 4, "data__resize": 18, "data__crop": 16, "model__name": "r3d"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """It also has long.mp4, in which three clips fall, three rise, and three fall again."""
    root = tmp_path_factory.mktemp("motions")
    write_moving_shapes(root / "clips", MOTIONS, counts=(16, 16))
    names = [name for name in ("falling", "rising", "falling") for _ in range(3)]
    clips = [root / f"clips/val/{name}/{number:03d}.mp4" for number, name in enumerate(names)]
    frames = [frame for clip in clips for frame in decode.read_frames(clip, range(CLIP_FRAMES))]
    write_video(root / "long.mp4", frames)
    return root


@pytest.fixture(scope="module")
def run(data):
    return train(
        data / "run",
        recipe="video/small",
        data__root=data / "clips",
        model__width=4,
        optimizer__lr=0.01,
        train__steps=100,
        train__batch_size=16,
        train__tower_size=16,
        **TINY,
    )


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_tiny_network_tells_falling_from_rising_in_unseen_clips(run):
    (scores,) = records(run, "eval")
    assert scores["examples"] == 32
    assert scores["top1"] >= 0.85


def test_a_timeline_has_each_event_at_its_time(data, run, tmp_path):
    flags = [f"--output={tmp_path}/events.csv", f"--picture={tmp_path}/events.png"]
    assert not command("predict", run, f"--input={data}/long.mp4", "--timeline", *flags)
    events = table(tmp_path / "events.csv")
    assert [event["class"] for event in events] == ["falling", "rising", "falling"]
    times = [[float(event["start"]), float(event["end"])] for event in events]
    np.testing.assert_allclose(times, np.add([[0], [1], [2]], [0, 1]) * 3.84, atol=0.5)
    assert np.asarray(Image.open(tmp_path / "events.png")).std() > 5


def test_plain_predict_says_how_little_of_a_recording_it_saw(data, run, capsys):
    api.predict(run, data / "long.mp4")
    assert "only 7 of the 288 frames of long.mp4" in "".join(capsys.readouterr())


def test_a_report_has_each_class_and_each_example(run, tmp_path, capsys):
    # One frame shows no motion, so there are mistakes.
    evaluate(run, f"--report={tmp_path}", "--name=still", eval__stride=32)
    examples = table(tmp_path / "examples.csv")
    assert len({row["file"] for row in examples}) == 32
    assert all(row["file"].split("/")[-2] == row["label"] for row in examples)
    truth, predicted = ([row[name] for row in examples] for name in ("label", "prediction"))
    are_right = np.equal(truth, predicted)
    assert 0 < are_right.mean() == records(run, "eval-still")[0]["top1"] < 1
    assert are_right.tolist() == sorted(are_right)
    recalls = [float(row["recall"]) for row in table(tmp_path / "classes.csv")]
    assert recalls == recall_score(truth, predicted, average=None).tolist()
    printed = capsys.readouterr().out
    assert "precision  recall" in printed
    assert "top5" not in printed


def test_tensorboard_opens_on_charts_that_training_and_evaluation_share(run):
    training, evaluation = (
        EventAccumulator(str(run / name)).Reload() for name in ("train", "eval")
    )
    for events in (training, evaluation):
        first = sorted(events.PluginTagToContent("scalars"))[:2]
        assert first == ["0_overview/1_score", "0_overview/2_loss"]
    (point,) = evaluation.Tensors("0_overview/1_score")
    assert tf.make_ndarray(point.tensor_proto) == records(run, "eval")[0]["top1"]
    assert "precision_recall/rising" in evaluation.PluginTagToContent("pr_curves")
    assert "mistakes" in evaluation.PluginTagToContent("images")
    assert not any("overview" in name for name in records(run)[0] | records(run, "eval")[0])


@pytest.mark.parametrize("name", ["model", "model.onnx"])
def test_the_manuals_script_gives_predicts_scores(data, run, tmp_path, monkeypatch, capsys, name):
    views = {"eval__clips": 2, "eval__crops": 3}
    clips = data / "clips/val/rising"
    command("predict", run, f"--input={clips}", f"--output={tmp_path}/answers.json", **views)
    answers = json.loads((tmp_path / "answers.json").read_text())
    command("export", run, f"--output={tmp_path / name}", **views)
    script = blocks("docs/export.md", "python")[1]
    assert "tftrain" not in script
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / name), *(str(clips / n) for n in answers)])
    capsys.readouterr()
    exec(script, {})
    for line, (best, _) in zip(capsys.readouterr().out.splitlines(), answers.values(), strict=True):
        _, served_class, score = line.split("\t")
        assert (served_class, float(score)) == (
            best["class"],
            pytest.approx(best["score"], abs=1e-4),
        )
    if name == "model":
        signature = tf.saved_model.load(str(tmp_path / name)).signatures["serving_default"]
        functions = signature.graph.as_graph_def().library.function
        operations = {node.op for function in functions for node in function.node_def}
        assert "Conv3D" in operations
        assert "Conv2D" not in operations


def test_stretches_with_several_labels_are_scored_by_map(data, tmp_path):
    rows = "".join(
        f"{data}/long.mp4,{start},{start + 1},{labels}\n"
        for start, labels in enumerate(["down;early"] * 3 + ["up;early", "up", "up", "up"])
    )
    text = "path,start,end,labels\n" + rows
    root = make_files(tmp_path / "data", **{"train.csv": text, "val.csv": text})
    keys = {"data__root": root, "model__width": 2, "train__batch_size": 8, "train__steps": 2}
    run = train(tmp_path / "run", recipe="video/small", **TINY, **keys)
    (record,) = records(run, "eval")
    assert record["examples"] == 7
    assert 0 < record["map"] == record["score"]
    events = api.predict(run, data / "long.mp4", overrides={"timeline.threshold": 0}, timeline=True)
    assert events["class"].tolist() == ["down", "early", "up"]


def test_a_search_is_for_another_task(data, run):
    with pytest.raises(InputError, match="is for the task reid"):
        api.predict(run, data / "long.mp4", gallery=data)
