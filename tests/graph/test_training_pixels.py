"""Mixing, fixed views and balanced classes, in the tasks on images and on clips."""

import collections

import numpy as np
import pytest
import tensorflow as tf

from tests.configs import make_config
from tests.files import make_files
from tests.towers import tiny_task
from tftrain.data.mixing import Mixing
from tftrain.errors import InputError
from tftrain.loading.batches import TowerLoader
from tftrain.tasks import make_task
from tftrain.tasks.mixing import mixed_pixels
from tftrain.tasks.video import VideoTask

PIXELS = {"image": "image", "reid": "image", "video": "clip"}


def drawn(mixing, count, height=12, width=20):
    draws = [mixing.draw(height, width, np.random.default_rng(seed)) for seed in range(count)]
    return {name: np.stack([draw[name] for draw in draws]) for name in draws[0]}


@pytest.mark.parametrize("frames", [(), (3,)])
@pytest.mark.parametrize("mixing", [Mixing(mixup=1), Mixing(cutmix=1), Mixing(1, 1)])
def test_an_example_keeps_as_much_of_its_pixels_as_of_its_label(mixing, frames):
    batch = drawn(mixing, 40)
    pixels = np.zeros((40, *frames, 12, 20, 3), np.uint8)
    pixels[:20] = 1  # Their partners are the black half.
    mixed = mixed_pixels(pixels, batch).numpy()[:20].reshape(20, -1)
    np.testing.assert_allclose(mixed.mean(axis=1), batch["mix"][:20], atol=1e-5)
    is_cut = np.isin(mixed, (0, 1)).all(axis=1)
    assert is_cut.any() == bool(mixing.cutmix)
    assert is_cut.all() == (not mixing.mixup)


def test_cutmix_pastes_the_partners_pixels_from_the_same_place():
    pixels = np.random.default_rng(0).integers(0, 256, (2, 3, 12, 20, 3), np.uint8)
    batch = {"mix": np.float32([0.9, 1]), "box": np.float32([[2, 5, 6, 11], [0, 0, 0, 0]])}
    expected = pixels.copy()
    expected[0, :, 2:6, 5:11] = pixels[1, :, 2:6, 5:11]
    np.testing.assert_array_equal(mixed_pixels(pixels, batch), expected)


@pytest.mark.parametrize("name", ["image", "video"])
def test_the_loss_is_that_of_both_labels_by_their_shares(name):
    task = tiny_task(name, train__mixup=1, train__cutmix=1, train__label_smoothing=0)
    batch = TowerLoader(task.open_split("train"), 0, 8, 8)(0, 0).arrays
    logits = tf.random.stateless_normal((8, len(task.classes)), (0, 0))
    losses, _ = task.losses(lambda pixels, training: logits, batch)
    own = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"], logits)
    other = tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label"][::-1], logits)
    expected = np.mean(batch["mix"] * own + (1 - batch["mix"]) * other)
    assert losses["class"].numpy() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", PIXELS)
def test_an_example_has_as_many_looks_as_views(name):
    def looks(**keys):
        split = tiny_task(name, data__rand_augment=3, **keys).open_split("train")
        loads = (split.load(1, np.random.default_rng(seed)) for seed in range(20))
        return {example[PIXELS[name]].tobytes() for example in loads}

    assert len(looks()) > 15
    assert len(looks(data__views=3)) == 3


@pytest.mark.parametrize("name", ["image", "video"])
def test_the_first_view_is_what_evaluation_sees(name):
    task = tiny_task(name, data__views=1, data__eval="train", data__resize=40, data__color_jitter=1)
    trained, evaluated = (
        task.open_split(split).load(1, np.random.default_rng(0)) for split in ("train", "eval")
    )
    np.testing.assert_array_equal(trained[PIXELS[name]], evaluated["views"][0])


def test_balance_draws_a_rare_class_as_often_as_a_common_one(tmp_path):
    make_files(tmp_path / "train", "rare/1.jpg", *(f"common/{number}.jpg" for number in range(9)))
    make_files(tmp_path / "val", "rare/1.jpg")
    keys = {"data__root": tmp_path, "data__balance": True}
    split = make_task(make_config("image/small", **keys)).open_split("train")
    assert collections.Counter(split.labels[split.sampler(0, 20, 20)(0)]) == {0: 10, 1: 10}
    split = make_task(make_config("image/small", data__multi_label=True, **keys)).open_split(
        "train"
    )
    with pytest.raises(InputError, match=r"data\.balance needs one label"):
        split.sampler(0, 20, 20)


def test_a_subclass_with_its_own_losses_gets_no_mixing_that_it_would_not_apply(capsys):
    class Own(VideoTask):
        def losses(self, model, batch):
            return self.losses_from_outputs(model(batch["clip"], training=True), batch)

    split = Own(tiny_task("video", train__mixup=1).config).open_split("train")
    assert split.load(0, np.random.default_rng(0)).keys() == {"clip", "label"}
    assert "does not apply train.mixup" in capsys.readouterr().out
