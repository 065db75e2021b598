"""The action task's losses, scores and results, with a stand-in for its model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.action_data import load_all, write_data_set
from tests.configs import make_config
from tftrain import InputError
from tftrain.tasks import make_task
from tftrain.tasks.action import ava

TABLE = "video,label,first_frame,last_frame,x1,y1,x2,y2\n-a,run,0,9,8,10,32,30\n"


def action_task(**keys):
    return make_task(make_config("action/small", **keys))


def predictions_without_logits(split):
    examples = load_all(split)
    predictions = {"index": np.arange(len(split))}
    for name in ("boxes", "labels", "real"):
        predictions[name] = np.stack([example[name] for example in examples])
    return predictions


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_smoothed_loss_matches_keras_on_the_real_boxes(multi_label):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(2, 3, 4)).astype(np.float32)
    box_mask = np.array([[True, True, False], [True, False, False]])
    if multi_label:
        multi_hot = rng.integers(2, size=logits.shape)
        stock = keras.losses.BinaryCrossentropy(from_logits=True, label_smoothing=0.2)
        expected = 4 * stock(multi_hot[box_mask], logits[box_mask])  # Summed over the classes.
    else:
        multi_hot = np.eye(4)[rng.integers(4, size=(2, 3))]
        stock = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
        expected = stock(multi_hot[box_mask], logits[box_mask])

    task = action_task(data__multi_label=multi_label, train__label_smoothing=0.2)
    batch = {"clip": None, "boxes": None, "labels": multi_hot, "real": np.float32(box_mask)}
    losses, _ = task.losses(lambda inputs, training: tf.constant(logits), batch)
    np.testing.assert_allclose(losses["class"], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ("-a,1,0,0,1,1,3,0\n-a,2,0,0,1,1,1,0\n", (True, (1, 3))),
        (TABLE, (False, ())),
    ],
    ids=["ava", "table"],
)
def test_the_annotations_settle_the_keys_that_a_run_stores(tmp_path, annotations, expected):
    keys = action_task(data__root=write_data_set(tmp_path, annotations))._keys_from_data()
    assert (keys["data.multi_label"], keys["data.action_ids"]) == expected


def test_several_labels_of_one_person_need_data_multi_label(tmp_path):
    write_data_set(tmp_path, "-a,1,0,0,1,1,1,0\n-a,1,0,0,1,1,3,0\n")
    with pytest.raises(InputError, match=r"-a at 1 does not have exactly one label"):
        action_task(data__root=tmp_path, data__multi_label=False).open_split("train")


def test_every_person_of_a_crowd_is_scored_and_written(tmp_path):
    rows = []
    for person in range(11):
        action_id = 3 if person % 2 else 1
        rows.append(f"-a,2,{person / 11:.3f},0,{(person + 1) / 11:.3f},1,{action_id},{person}\n")
    task = action_task(data__root=write_data_set(tmp_path, "".join(rows)), data__action_ids="1,3")
    split = task.open_split("eval")
    predictions = predictions_without_logits(split)
    predictions["logits"] = np.where(predictions["labels"] == 1, 1.0, -1.0)
    predictions["logits"][predictions["real"] == 0] = 99  # Padding must not count.

    assert task.score(predictions, split) == pytest.approx(
        {
            "map": 1,
            "element_accuracy": 1,
            "all_correct": 1,
            "loss": 2 * np.log(1 + np.exp(-1)),
            "boxes": 11,
            "examples": 1,
        }
    )
    task.write_predictions(predictions, split, tmp_path)
    results = ava.read_rows(tmp_path / "results.csv", scored=True)
    assert [row.action_id for row in results] == [1, 3] * 11
    assert {row.key for row in results} == {("-a", 2)}
    assert len({row.box for row in results}) == 11


def test_a_detectors_boxes_are_scored_against_the_truth_under_the_map_of_60_classes(tmp_path):
    truth = (
        "-a,2,0,0,0.5,1,2,0\n"  # One of the 20 actions that the map leaves out.
        "-a,2,0,0,0.5,1,22,0\n"
        "-a,3,0,0,1,1,21,0\n"  # Excluded.
        "-a,4,0,0,1,1,22,0\n"  # Missed.
    )
    detections = (
        "-a,2,0,0,0.5,1,,0.9\n"
        "-a,2,0.5,0,1,1,,0.3\n"  # Below eval.min_score.
        "-a,3,0,0,1,1,,1\n"  # Excluded.
    )
    label_map = "".join(f'item {{ name: "n{number}" id: {number} }}\n' for number in range(21, 81))
    files = {"boxes.csv": detections, "map.pbtxt": label_map, "val_excluded.csv": "-a,3\n"}
    task = action_task(data__root=write_data_set(tmp_path, truth, **files), eval__boxes="boxes.csv")
    split = task.open_split("eval")
    predictions = predictions_without_logits(split) | {"logits": np.zeros((1, 4, 60))}
    assert task.score(predictions, split) == {"map": 0.5, "boxes": 1, "examples": 1}


def test_a_detectors_boxes_are_refused_for_a_table(tmp_path):
    task = action_task(data__root=write_data_set(tmp_path, TABLE), eval__boxes="boxes.csv")
    with pytest.raises(InputError, match=r"eval\.boxes needs key frames"):
        task.open_split("eval")
