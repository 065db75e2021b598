"""Scans of one's own sensor: from files to the grid, and from a map to boxes."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.configs import make_config
from tftrain import InputError
from tftrain.geometry import points_inside
from tftrain.layers import box_coding, grid, placement
from tftrain.tasks import make_task
from tftrain.tasks.lidar.custom.synthetic import write_yards

GRID = grid.Grid((-2.0, -1.0, 0.0), height=10.0, cell=0.5, rows=8, columns=8)


@pytest.fixture(scope="module")
def yards(tmp_path_factory):
    root = tmp_path_factory.mktemp("yards")
    write_yards(root, counts=(4, 1))
    return root


def task_on(root, **keys):
    return make_task(make_config("lidar/custom", data__root=root, **keys))


@pytest.mark.parametrize("form", [contextlib.nullcontext, placement.exporting])
def test_a_cell_sums_up_its_points_and_no_padding(form):
    inside = [[-0.875, 1.25, 1.5, 0.2], [-0.625, 1.75, 1.75, 0.6]]
    left_out = [[0, 0, 0, 1], [2.0, 1, 1, 1], [1, -1.5, 1, 1]]
    with form():
        cells = grid.rasterize(tf.constant([inside + left_out]), GRID).numpy()[0]
    assert np.argwhere(cells.any(-1)).tolist() == [[3, 2]]
    assert_allclose(cells[3, 2], [0, 0, 1, *[0] * 7, np.log(3) / 4, 0, -0.5, 0.4], atol=1e-6)


def test_a_box_comes_back_from_its_values():
    rng = np.random.default_rng(0)
    boxes = rng.uniform((-9, -9, -9, 0.2, 0.2, 0.2, -3.1), (9, 9, 9, 5, 5, 5, 3.1), (50, 7))
    places = tf.constant(rng.normal(size=(50, 3)), tf.float32)
    values = grid.encode(tf.constant(boxes, tf.float32), places, step=0.4)
    assert_allclose(grid.decode(values, places, step=0.4), boxes, atol=1e-5)


def test_classes_range_and_features_follow_from_the_data(yards):
    task = task_on(yards)
    keys = task._keys_from_data()
    assert task.classes == ["forklift", "pallet", "person"]
    assert keys["data.features"] == ("intensity",)
    assert 250 <= keys["data.feature_scales"][0] <= 300
    centres = np.vstack(
        [np.loadtxt(path, usecols=(0, 1, 2)) for path in yards.glob("*/00000[0-3].txt")]
    )
    assert (keys["data.range"][:3] < centres.min(0)).all()
    assert (keys["data.range"][3:] > centres.max(0)).all()


def test_pasted_and_moved_boxes_hold_their_points(yards):
    counts = []
    for paste in (0, 8):
        split = task_on(yards, data__paste=paste, data__window=256, model__cell=0.2).open_split(
            "train"
        )
        example = split.load(0, np.random.default_rng(1))
        boxes = example["boxes"][example["labels"] >= 0]
        counts.append(len(boxes))
        boxes = boxes[np.abs(boxes[:, [0, 2]]).max(1) < 128 * 0.2]  # Those in the window.
        assert min(len(points_inside(example["points"], box)) for box in boxes) >= 140
    assert counts[1] > counts[0] > 0


def test_labels_in_another_frame_than_the_points_are_refused(tmp_path):
    write_yards(tmp_path, counts=(2, 1))
    for path in tmp_path.glob("labels/*"):
        path.write_text("0 0 40 1 1 1 0 cart\n")
    with pytest.raises(InputError, match="in the sensor's frame"):
        task_on(tmp_path).open_split("train")


def moved(line, axis, by):
    fields = line.split()
    fields[axis] = str(float(fields[axis]) + by(fields))
    return " ".join(fields) + "\n"


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (lambda lines: lines, None),
        (
            lambda lines: [moved(each, 2, lambda f: -float(f[5]) / 2) for each in lines],
            "add dz / 2",
        ),
        (lambda lines: [*lines, moved(lines[0], 2, lambda f: 2)], "above or in another"),
        (lambda lines: [*lines, moved(lines[0], 0, lambda f: 1200)], "If that is a slip"),
    ],
    ids=["right", "bottoms", "stacked", "stray"],
)
def test_labels_that_would_spoil_a_run_get_a_warning(tmp_path, caplog, change, warning):
    write_yards(tmp_path, counts=(2, 1))
    for path in tmp_path.glob("labels/*"):
        path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    task_on(tmp_path, data__paste=0).open_split("train")
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [warning in message for message in warnings] == ([True] if warning else [])


def test_long_boxes_side_by_side_at_a_slant_do_not_suppress_each_other():
    truck = np.array([0, 0, 0, 16.5, 4, 2.55, np.pi / 4])
    across = np.array([1, 0, 1, 0, 0, 0, 0]) / np.sqrt(2)
    boxes = tf.constant([[truck, truck + 3.5 * across, truck + 0.5 * across]], tf.float32)
    found = box_coding.suppress(
        boxes, tf.constant([[[0.9], [0.8], [0.7]]]), 0.1, 0.4, 9, rotated=True
    )
    assert_allclose(found["scores"], [[0.9, 0.8, 0]])
