"""The image and video networks as plain Keras models."""

import math

import keras
import numpy as np
import pytest
from ml_collections import ConfigDict
from numpy.testing import assert_array_equal

from tftrain import default_config
from tftrain.config.shared_keys import IMAGE_MODEL_KEYS
from tftrain.config.transformer_keys import IMAGE_TRANSFORMERS
from tftrain.models.blocks import BLOCKS_PER_STAGE
from tftrain.models.image_nets import BACKBONES, ImageBackbone
from tftrain.models.video_resnet import VideoResNet
from tftrain.tasks.common import from_keys
from tftrain.weights.names import named_layers


@pytest.mark.quick
def test_the_config_offers_exactly_the_image_backbones_that_exist():
    (name_key,) = [key for key in IMAGE_MODEL_KEYS if key.name == "model.name"]
    assert sorted(name_key.choices) == sorted([*BACKBONES, *IMAGE_TRANSFORMERS])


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


@pytest.mark.parametrize(
    ("name", "depth", "norm", "last"),
    [("r2plus1d", 10, "group", "conv2_norm"), ("r3d", 50, "batch", "conv3_norm")],
)
def test_zero_init_residual_zeroes_the_last_scale_of_each_branch_alone(name, depth, norm, last):
    model = VideoResNet(name, depth, width=1, norm=norm, zero_init_residual=True).build(2)
    layers = named_layers(model)
    scales = {path: layer.gamma.numpy() for path, layer in layers.items() if "_norm" in layer.name}
    zeroed = [path for path in scales if layers[path].name == last]
    assert len(zeroed) == sum(BLOCKS_PER_STAGE[depth])
    for path, scale in scales.items():
        assert_array_equal(scale, path not in zeroed, path)


@pytest.mark.parametrize(("last_stride", "last_size"), [(2, (8, 4)), (1, (16, 8))])
def test_last_stride_sets_the_size_of_the_last_map_alone(last_stride, last_size):
    maps = ImageBackbone(depth=10, width=1, last_stride=last_stride)(keras.Input((256, 128, 3)))
    assert maps["stage3"].shape[1:3] == (16, 8)
    assert maps["stage4"].shape[1:3] == last_size


@pytest.mark.quick
@pytest.mark.parametrize(("task", "settings"), [("video", VideoResNet), ("reid", ImageBackbone)])
def test_a_key_that_a_stored_config_lacks_means_its_default(task, settings):
    assert from_keys(settings, ConfigDict()) == from_keys(settings, default_config(task).model)


def test_a_video_model_is_a_plain_keras_model_of_any_clip_size(tmp_path):
    model = VideoResNet(depth=10, width=4, stem_pool=True, srtg=True, srtg_gate=True).build(3)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for shape in ((1, 1, 8, 8, 3), (2, 5, 21, 30, 3)):
        clips = np.random.default_rng(0).integers(0, 256, shape).astype(np.float32)
        assert_array_equal(loaded(clips), model(clips))
