"""What a built-in task makes of the function that `model.name` names."""

import keras
import numpy as np
import pytest
from keras import layers
from keras.applications import imagenet_utils

from tests.configs import make_config
from tftrain import InputError
from tftrain.tasks import make_task

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3)).astype(np.float32)
CLASSES = ["a", "b", "c"]


@pytest.fixture
def build(monkeypatch):
    """Returns a function from the user's function to the task and its model."""

    def build_with(function, recipe="image/small", **keys):
        monkeypatch.setitem(globals(), "users_function", function)
        if recipe != "points/small":
            keys = {"data__crop": 32} | keys
        task = make_task(make_config(recipe, model__name=f"{__name__}:users_function", **keys))
        task.classes = CLASSES
        return task, task.build_model()

    return build_with


def stack(*parts, name=None):
    return keras.Sequential([keras.Input((32, 32, 3)), *parts], name=name)


def conv():
    return layers.Conv2D(4, 3)


def head_of(model, features):
    return model.get_layer("head")(features)


@pytest.mark.parametrize("mode", ["caffe", "tf", "torch", "unit", "raw"])
def test_the_network_gets_what_keras_preprocess_input_gives(build, mode):
    network = stack(conv())
    _, model = build(lambda: network, model__pixels=mode)
    scaled = {"raw": PIXELS, "unit": PIXELS / 255}.get(mode)
    if scaled is None:
        scaled = imagenet_utils.preprocess_input(PIXELS.copy(), mode=mode)
    expected = head_of(model, np.mean(network(scaled), (1, 2)))
    np.testing.assert_allclose(model(PIXELS), expected, atol=1e-5)


def preprocessed(mode):
    images = keras.Input((32, 32, 3))
    inner = stack(conv(), name="resnet50")
    return keras.Model(images, inner(imagenet_utils.preprocess_input(images, mode=mode)))


class Divides(keras.Model):
    def __init__(self):
        super().__init__()
        self.conv = conv()

    def call(self, images):
        return self.conv(images / 255)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: stack(layers.Rescaling(1 / 127.5, -1), conv()), "raw"),
        (lambda: stack(layers.Normalization(mean=120.0, variance=3600.0), conv()), "raw"),
        (lambda: preprocessed("caffe"), "raw"),
        (Divides, "raw"),
        (lambda: stack(conv(), layers.BatchNormalization()), "tf"),
        (lambda: stack(layers.ZeroPadding2D(), conv(), name="resnet50"), "caffe"),
        (lambda: stack(layers.RandomFlip(), stack(conv(), name="densenet121")), "torch"),
    ],
)
def test_auto_takes_what_the_network_shows_and_the_run_stores_it(build, function, expected):
    task, _ = build(function)
    assert task._keys_from_data()["model.pixels"] == expected
    assert f"model.pixels={expected} " in task._lines_for_plan()[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda: stack(layers.Conv2D(4, 3, bias_initializer="random_normal")),  # As if trained.
        lambda: stack(layers.Rescaling(2, -1), conv()),  # This is meant for pixels of 0..1.
        lambda: stack(layers.LayerNormalization(), stack(conv(), name="resnet50")),
    ],
)
def test_auto_refuses_a_network_that_shows_nothing(build, function):
    with pytest.raises(InputError, match=r"Set model\.pixels to what its weights"):
        build(function)


def test_another_range_than_the_published_one_gets_a_warning(build, capsys):
    build(lambda: stack(conv(), name="vgg16"), model__pixels="tf")
    assert "need model.pixels=caffe" in "".join(capsys.readouterr())


def test_a_function_that_asks_for_classes_gives_the_logits(build):
    network = stack(layers.Flatten(), layers.Dense(len(CLASSES)))
    task, model = build(lambda classes: network, model__pixels="raw")
    np.testing.assert_array_equal(model(PIXELS), network(PIXELS))
    assert task._lines_for_plan()[0].endswith("the logits; model.dropout=0.2 is not used")


def test_the_features_of_points_are_pooled_by_their_maximum(build):
    network = layers.Dense(5)
    _, model = build(lambda: network, "points/small", data__points=32)
    clouds = PIXELS[:, 0] / 255
    expected = head_of(model, np.max(network(clouds), 1))
    np.testing.assert_allclose(model(clouds), expected, atol=1e-6)


def test_the_embedding_of_reid_is_made_of_the_networks_features(build):
    network = stack(conv())
    task, model = build(lambda: network, "reid/small", model__pixels="raw", model__embedding=0)
    expected = np.mean(network(PIXELS), (1, 2))
    np.testing.assert_allclose(model(PIXELS)["embedding"], expected, atol=1e-3)
    assert task._keys_from_data() == {"model.pixels": "raw"}


class Adversarial(Divides):
    def train_step(self, data):
        return {}


def two_outputs():
    images = keras.Input((32, 32, 3))
    return keras.Model(images, [conv()(images), conv()(images)])


def pooled(*parts):
    return stack(layers.GlobalAveragePooling2D(), *parts)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda classes: pooled(layers.Dense(classes, "softmax")), "ends in a softmax"),
        (lambda: stack(conv(), layers.Softmax(), layers.GlobalAvgPool2D()), "ends in a softmax"),
        (lambda classes: pooled(layers.Dense(classes, "sigmoid")), "ends in a sigmoid"),
        (lambda: pooled(layers.Dense(3)), "give the function the argument `classes`"),
        (lambda classes: pooled(layers.Dense(7)), r"must give logits, \[batch, 3\]"),
        (Divides, "scaled twice"),
        (Adversarial, "a train_step of its own"),
        (two_outputs, "has 2 outputs"),
        (lambda: keras.Sequential([keras.Input((8, 8, 3)), conv()]), r"takes \[batch, 8, 8, 3\]"),
        (lambda: layers.Conv3D(4, 3), r"cannot be called on \[batch, 32, 32, 3\]"),
        (lambda: stack(layers.Conv2D(4, 33)), r"failed at .*test_own_network\.py, line \d+"),
        (lambda: None, "returned nothing"),
        (lambda input_shap: None, "needs the argument `input_shap`.*input_shape"),
        (keras.applications.ResNet50, r"keras\.applications\.ResNet50\(include_top=False"),
        (layers.Dense(3), "Name a function that builds one"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(build, function, message):
    with pytest.raises(InputError, match=message) as caught:
        build(function, model__pixels="tf")
    assert str(caught.value).startswith(f"model.name is {__name__}:users_function")


@pytest.mark.parametrize(
    ("recipe", "keys", "message"),
    [
        ("image/small", {"model__depth": 50}, r"Leave them at model\.depth=18"),
        ("image/small", {"model__probes": "pool"}, r"set train\.trainable=head"),
        ("video/small", {"multigrid__short_cycle": True}, "Multigrid needs"),
        ("reid/small", {}, "this task needs features"),
    ],
)
def test_what_it_cannot_follow_is_refused(build, recipe, keys, message):
    with pytest.raises(InputError, match=message):
        build(lambda classes: None, recipe, **keys)


def test_a_function_that_takes_the_config_may_read_the_keys_of_our_networks(build):
    def wide(config):
        return layers.Dense(config.model.width)

    _, model = build(wide, model__width=5, model__pixels="tf")
    assert model.get_layer("head").kernel.shape == (5, len(CLASSES))


def test_our_networks_refuse_a_range_of_pixels():
    with pytest.raises(InputError, match=r"model\.pixels is for your own network"):
        make_config("image/small", model__pixels="tf")
