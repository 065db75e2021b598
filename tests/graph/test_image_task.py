"""The image task's limits on its splits, and its mixup."""

import numpy as np
import pytest

from tests.configs import make_config
from tests.files import make_files
from tftrain.tasks import make_task


def image_task(**keys):
    return make_task(make_config("image/small", **keys))


@pytest.mark.parametrize(
    ("keys", "train_count", "eval_count"),
    [
        ({}, 3, 3),
        ({"data__train_limit": 2}, 2, 3),
        ({"data__train_limit": 9, "data__eval_limit": 1}, 3, 1),
    ],
)
def test_a_limit_keeps_the_first_images_of_its_split_and_all_classes(
    tmp_path, keys, train_count, eval_count
):
    images = ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"]
    make_files(tmp_path / "train", *images)
    make_files(tmp_path / "val", *images)
    task = image_task(data__root=tmp_path, **keys)
    for name, count in [("train", train_count), ("eval", eval_count)]:
        split = task.open_split(name)
        assert [split.name(index) for index in range(len(split))] == images[:count]
    assert task.classes == ["cat", "dog"]


def test_mixup_mixes_images_and_labels_alike():
    task = image_task(train__mixup=1, train__label_smoothing=0)
    task.classes = ["a", "b"]
    shares = np.float32([0.7, 0.9])
    # Each image is its one-hot label, so a model that returns it predicts the mixed label exactly.
    batch = {"image": np.eye(2, dtype=np.uint8), "label": np.array([0, 1]), "mix": shares}
    losses, _ = task.losses(lambda mixed, training: np.log(mixed), batch)
    entropies = -shares * np.log(shares) - (1 - shares) * np.log(1 - shares)
    assert losses["class"].numpy() == pytest.approx(entropies.mean(), rel=1e-5)
