"""3DSSD's box coding, suppression and losses, and the lidar task's results."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from tests.configs import make_config
from tftrain import geometry
from tftrain.layers import box_coding
from tftrain.tasks import make_task
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.losses import ssd3d_losses
from tftrain.tasks.lidar.synthetic import write_streets


def random_boxes(count):
    low = (-6, 0, 0, 1, 1, 1, -3.1)
    high = (6, 1, 12, 4, 2, 2, 3.1)
    return np.random.default_rng(0).uniform(low, high, (count, 7)).astype(np.float32)


def encode_and_decode(boxes):
    """Returns the boxes that a model would give if it predicted their targets exactly."""
    candidates = boxes[:, :3] + 0.7
    target = box_coding.encode(boxes, candidates)
    residuals = target.bins * target.residual[:, None]
    values = tf.concat([target.offsets, target.half_sizes, target.bins, residuals], -1)
    return box_coding.decode(values, candidates).numpy()


def greedy_suppression(boxes, scores, min_score, max_overlap):
    """Returns the indices of the boxes of one class that are kept, best first."""
    footprints = geometry.corners(boxes)[..., geometry.GROUND]
    rectangles = np.hstack([footprints.min(1), footprints.max(1)])
    kept = []
    for index in np.argsort(-scores):
        overlaps = geometry.rectangle_overlap(rectangles[index], rectangles[kept])
        if scores[index] >= min_score and (overlaps <= max_overlap).all():
            kept.append(index)
    return kept


def zero_outputs(seeds):
    """Returns the outputs of a model of one class that predicts 0 for everything."""
    count = len(seeds)
    return {
        "seeds": tf.Variable([seeds], dtype=tf.float32),
        "candidates": tf.Variable([seeds], dtype=tf.float32),
        "shifts": tf.Variable(tf.zeros((1, count, 3))),
        "logits": tf.Variable(tf.zeros((1, count, 1))),
        "values": tf.Variable(tf.zeros((1, count, 30))),
    }


@pytest.mark.quick
def test_boxes_of_any_yaw_survive_encoding_and_decoding():
    boxes = random_boxes(100)
    np.testing.assert_allclose(encode_and_decode(boxes), boxes, atol=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("max_boxes", [25, 3])
def test_suppression_matches_a_greedy_loop_per_class(max_boxes):
    boxes = random_boxes(60)
    scores = np.random.default_rng(1).random((60, 2), np.float32)
    limits = {"min_score": 0.3, "max_overlap": 0.1}
    expected = []
    for label in range(2):
        kept = greedy_suppression(boxes, scores[:, label], **limits)
        expected += [(scores[index, label], label, index) for index in kept[:max_boxes]]
    _, labels, indices = zip(*sorted(expected, reverse=True), strict=True)
    padding = [-1] * (2 * max_boxes - len(labels))

    detections = box_coding.suppress(boxes[None], scores[None], **limits, max_boxes=max_boxes)

    np.testing.assert_array_equal(detections["classes"][0], [*labels, *padding])
    np.testing.assert_array_equal(detections["boxes"][0, : len(labels)], boxes[list(indices)])
    np.testing.assert_array_equal(detections["scores"][0, : len(labels)], scores[indices, labels])


@pytest.mark.quick
def test_the_five_losses_on_a_worked_case():
    # One candidate is 1 m along a box of 4 x 2 x 2, one is 3 cm beyond its end, and one far off.
    outputs = zero_outputs([[1, 0, 0], [2.03, 0, 0], [9, 0, 0]])
    outputs["logits"].assign([[[1.0], [0.0], [0.0]]])
    boxes = tf.constant([[[0.0, 0, 0, 4, 2, 2, 0]]])

    losses, _ = ssd3d_losses(outputs, boxes, labels=tf.constant([[0]]))

    centreness = (1 / 3) ** (1 / 3)
    expected = {
        "class": (np.log(1 + np.e) - centreness + 2 * np.log(2)) / 3,
        "offset": 0.5 + (1.5 + 0.5 + 0.5),
        "angle": np.log(12),
        # The decoded box is 0.1 m each way, at x = 1: its corners are off by 0.95 or 2.95 in x.
        "corner": 4 * (0.95**2 / 2 + 2.45) + 16 * 0.95**2 / 2,
        # The second seed is within the margin, so it votes though it is no positive.
        "vote": (0.5 + 1.53) / 2,
    }
    assert {name: float(loss) for name, loss in losses.items()} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("reduction", "terms"), [("sum", 3), ("mean", 1)])
def test_the_class_loss_is_the_sum_or_the_mean_over_the_classes(reduction, terms):
    outputs = zero_outputs([[9, 0, 0]]) | {"logits": tf.zeros((1, 1, 3))}
    batch = {"points": None, "boxes": tf.zeros((1, 1, 7)), "labels": tf.constant([[-1]])}
    task = make_task(make_config("lidar/small", train__class_reduction=reduction))
    losses, _ = task.losses(lambda points, training: outputs, batch)
    assert float(losses["class"]) == pytest.approx(terms * np.log(2))


@pytest.mark.parametrize(
    ("box", "label"),
    [([0] * 7, -1), ([50, 0, 0, 1, 1, 1, 0], 0), ([0] * 7, 0)],
    ids=["no box", "no positive", "box of no size"],
)
def test_degenerate_targets_give_finite_gradients(box, label):
    outputs = zero_outputs([[0, 0, 0], [3, 0, 0]])
    with tf.GradientTape() as tape:
        losses, _ = ssd3d_losses(outputs, tf.constant([[box]], tf.float32), tf.constant([[label]]))
        total = sum(losses.values())
    assert np.isfinite(total)
    for gradient in tape.gradient(total, [outputs["shifts"], outputs["logits"], outputs["values"]]):
        assert np.isfinite(gradient).all()


def test_true_boxes_pass_through_coding_and_a_result_file(real_data, tmp_path):
    """KITTI's own rectangles and alphas are the reference for those that a result line gets."""
    task = make_task(make_config("lidar/small", data__root=real_data / "kitti", data__eval="train"))
    split = task.open_split("eval")
    index = [frame.scan.stem for frame in split.frames].index("000010")
    truth = split.frames[index].objects
    is_car = truth.types == "car"
    boxes = truth.boxes[is_car].astype(np.float32)
    points = split.frames[index].read_points()
    assert np.median([len(geometry.points_inside(points, box)) for box in boxes]) > 30

    predictions = {
        "index": [index],
        "boxes": encode_and_decode(boxes)[None],
        "scores": np.ones((1, len(boxes))),
        "classes": np.zeros((1, len(boxes)), int),
    }
    task.write_predictions(predictions, split, tmp_path)

    results = kitti.read_objects(tmp_path / "000010.txt", are_results=True)
    np.testing.assert_allclose(results.boxes, boxes, atol=1e-5)
    np.testing.assert_allclose(results.rectangles, truth.rectangles[is_car], atol=4)
    np.testing.assert_allclose(results.alpha, truth.alpha[is_car], atol=0.06)


def test_the_test_set_has_no_score(tmp_path):
    write_streets(tmp_path, counts=(1, 1))
    shutil.copytree(tmp_path / "training", tmp_path / "testing")
    task = make_task(make_config("lidar/small", data__root=tmp_path, data__eval="testing"))
    assert np.isnan(task.score({}, task.open_split("eval"))["score"])
