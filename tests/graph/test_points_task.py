"""The points task's votes, with a stand-in for its model."""

import numpy as np
import tensorflow as tf
from scipy.spatial.transform import Rotation

from tests.configs import make_config
from tftrain.loading.batches import load_padded
from tftrain.tasks import make_task


def test_votes_average_the_logits_of_evenly_spaced_rotations_in_other_orders(tmp_path):
    for number in range(2):
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).normal(size=(20, 3)))
    task = make_task(make_config("points/small", data__points=16, data__up_axis="z", eval__votes=5))
    batch = load_padded(task.open_inputs(tmp_path), seed=0, size=2, number=0).arrays

    def largest_coordinates(points, training):
        return tf.reduce_max(points, 1)

    logits = task.predict(largest_coordinates, tf.nest.map_structure(tf.constant, batch))["logits"]

    rotations = [Rotation.from_euler("z", 72 * vote, degrees=True) for vote in range(5)]
    for cloud, views, found in zip(batch["points"], batch["views"], logits, strict=True):
        expected = np.mean([rotation.apply(cloud).max(0) for rotation in rotations], axis=0)
        np.testing.assert_allclose(found, expected, atol=1e-6)
        heights = views[..., 2]  # The rotations keep them, so they show the order.
        assert len(np.unique(heights, axis=0)) == 5
