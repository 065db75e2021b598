"""The image and video networks as plain Keras models."""

import math

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tftrain.config.shared_keys import IMAGE_MODEL_KEYS
from tftrain.models.image_nets import BACKBONES, ImageBackbone
from tftrain.models.video_resnet import VideoResNet


@pytest.mark.quick
def test_the_config_offers_exactly_the_image_backbones_that_exist():
    (name_key,) = [key for key in IMAGE_MODEL_KEYS if key.name == "model.name"]
    assert sorted(name_key.choices) == sorted(BACKBONES)


def test_an_unknown_image_backbone_is_refused():
    with pytest.raises(ValueError, match=r"'vgg'.*resnet, small_cnn"):
        ImageBackbone("vgg")


@pytest.mark.parametrize(
    ("settings", "field"),
    [(VideoResNet, "name"), (VideoResNet, "form"), (VideoResNet, "norm"), (ImageBackbone, "norm")],
)
def test_an_unknown_setting_is_refused_with_the_known_ones(settings, field):
    with pytest.raises(ValueError, match=r"'typo'\. There are: \w+, "):
        settings(**{field: "typo"})


@pytest.mark.parametrize("name", BACKBONES)
def test_each_image_backbone_gives_a_feature_vector_and_stores_its_normalisation(name):
    images = keras.Input((16, 16, 3))
    features = ImageBackbone(name, depth=10, width=2)(images)["pool"]
    assert len(features.shape) == 2
    backbone = keras.Model(images, features).get_layer("backbone")
    np.testing.assert_allclose(backbone.get_layer("pixels").mean, [0.485, 0.456, 0.406], rtol=1e-6)


def test_r2plus1d_34_has_the_published_size():
    model = VideoResNet(depth=34, form="caffe2").build(400)
    assert sum(math.prod(weight.shape) for weight in model.trainable_weights) == 63_697_175


def test_a_video_model_is_a_plain_keras_model_of_any_clip_size(tmp_path):
    model = VideoResNet(depth=10, width=4, stem_pool=True, srtg=True, srtg_gate=True).build(3)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for shape in ((1, 1, 8, 8, 3), (2, 5, 21, 30, 3)):
        clips = np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)
        assert_array_equal(loaded(clips), model(clips))
