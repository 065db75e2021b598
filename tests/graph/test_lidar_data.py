"""KITTI as a data set: layouts, bad files, augmentation, and result files."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.configs import make_config
from tftrain import InputError
from tftrain.geometry import collisions, points_inside, rotate
from tftrain.layers import box_coding
from tftrain.tasks import make_task
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.augment import Scene, augment
from tftrain.tasks.lidar.synthetic import write_streets

FULL = make_config("lidar/3dssd_kitti_car").data


@pytest.fixture
def streets(tmp_path):
    write_streets(root := tmp_path / "kitti", counts=(6, 3))
    return root


def open_split(root, name="train", **keys):
    return make_task(make_config("lidar/small", data__root=root, **keys)).open_split(name)


@given(st.integers(0, 10_000))
def test_points_stay_in_their_boxes_through_every_augmentation(seed):
    rng = np.random.default_rng(seed)
    boxes = np.array([[5 * n - 9, 1, 20 + n, 4, 1.5, 2, rng.uniform(-3, 3)] for n in range(4)])
    parts = [
        box[:3] + rotate(rng.uniform(-0.49, 0.49, (30, 3)) * box[3:6], box[6]) for box in boxes
    ]
    # The fourth channel says whose a point is.
    points = np.column_stack([np.concatenate(parts), np.arange(4).repeat(30)]).astype(np.float32)
    scene = augment(Scene(points, boxes, np.array([0, 0, -1, 0])), FULL, rng)
    for number, box in enumerate(scene.boxes):
        assert scene.points[points_inside(scene.points, box), 3].tolist() == [number] * 30
    np.testing.assert_array_equal(collisions(scene.boxes, scene.boxes), np.eye(4))


def test_pasted_objects_bring_their_points_hit_nothing_and_stand_on_the_plane(streets):
    (streets / "training/planes").mkdir()
    (streets / "training/planes/000000.txt").write_text("# Plane\nWidth 4\nHeight 1\n0 -1 0 1.2\n")
    before = sorted(streets.rglob("*"))
    split = open_split(streets, data__flip=False, data__points=16384)
    own, example = len(split.classes_of(0)), split.load(0, np.random.default_rng(0))
    boxes = example["boxes"][example["labels"] == 0]
    assert own < len(boxes) <= 15 and sorted(streets.rglob("*")) == before
    np.testing.assert_allclose(boxes[own:, 1] + boxes[own:, 4] / 2, 1.2, atol=1e-5)
    others = split.labelled_boxes(0)[0]
    assert not collisions(boxes[own:], others).any() and collisions(boxes, boxes).sum() == len(
        boxes
    )
    assert all(len(points_inside(example["points"], box)) > 50 for box in boxes)


def test_true_boxes_pass_through_coding_and_a_result_file(real_data, tmp_path):
    task = make_task(make_config("lidar/small", data__root=real_data / "kitti", data__eval="train"))
    split = task.open_split("eval")
    index = [frame.scan.stem for frame in split.frames].index("000010")
    truth = split.frames[index].objects
    boxes = truth.boxes[is_car := truth.types == "car"].astype(np.float32)
    assert (
        np.median([len(points_inside(split.frames[index].read_points(), box)) for box in boxes])
        > 30
    )
    candidates = boxes[:, :3] + 0.7
    offsets, halves, bins, residuals = box_coding.encode(boxes, candidates)
    values = tf.concat([offsets, halves, bins, bins * residuals[:, None]], -1)
    found = {"boxes": box_coding.decode(values, candidates).numpy()[None], "index": [index]}
    ones = np.ones((1, len(boxes)))
    task.write_predictions(
        found | {"scores": ones, "classes": 0 * ones.astype(int)}, split, tmp_path
    )
    back = kitti.read_objects(tmp_path / "000010.txt", are_results=True)
    np.testing.assert_allclose(back.boxes, boxes, atol=1e-5)
    np.testing.assert_allclose(back.rectangles, truth.rectangles[is_car], atol=4)
    np.testing.assert_allclose(back.alpha, truth.alpha[is_car], atol=0.06)


def test_a_full_scan_is_cut_to_the_image(real_data):
    frame = open_split(real_data / "kitti", "eval").frames[0]
    assert frame.scan.stat().st_size // 16 > 100_000 and 15_000 < len(frame.read_points()) < 22_000


def test_without_lists_frames_are_held_out_and_the_test_set_needs_no_labels(streets):
    for path in streets.glob("ImageSets/*"):
        path.unlink()
    names = [{x.scan.stem for x in open_split(streets, name).frames} for name in ("train", "eval")]
    assert (len(names[0]), len(names[1]), len(names[0] | names[1])) == (7, 2, 9)
    (streets / "testing").mkdir()
    for folder in ("velodyne", "calib"):
        (streets / "testing" / folder).symlink_to(streets / "training" / folder)
    task = make_task(make_config("lidar/small", data__root=streets, data__eval="testing"))
    split = task.open_split("eval")
    assert len(split) == 9 and np.isnan(task.score({}, split)["score"])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("velodyne/000002.bin", lambda data: data[:-3], "000002.bin: .* not a multiple of 16"),
        ("velodyne/000002.bin", None, "000002.bin: the scan is missing"),
        ("calib/000002.txt", None, "000002.txt: the calibration file is missing"),
        (
            "calib/000002.txt",
            lambda data: data.replace(b"R0_", b"R1_"),
            "000002.txt has no R0_rect",
        ),
        ("calib/000002.txt", lambda data: data.replace(b" 720.0", b"", 1), "line 1: expected P2"),
        ("label_2/000002.txt", lambda data: b"Car 0 0\n" + data, "000002.txt, line 1: expected 15"),
    ],
)
def test_bad_files_are_named_before_training(streets, name, change, message):
    path = streets / "training" / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(InputError, match=message):
        open_split(streets)


def test_nan_points_are_named_and_few_points_or_no_objects_load(streets, capsys):
    scans = streets / "training/velodyne"
    np.float32([[10, 0, 0, 0.5], [np.nan, 0, 0, 0]]).tofile(scans / "000000.bin")
    (scans / "000001.bin").write_bytes(b"")
    (streets / "training/label_2/000001.txt").write_text("")
    split, rng = open_split(streets, data__paste=0, data__flip=False), np.random.default_rng(0)
    assert np.unique(split.load(0, rng)["points"], axis=0).tolist() == [[0, 0, 10, 0.5]]
    assert "000000.bin: 1 of its 2 points are NaN" in capsys.readouterr().out
    empty = split.load(1, rng)
    assert not empty["points"].any() and set(empty["labels"]) == {-1}
