"""Other libraries' ResNets, against the logits that they computed (tools/torch_reference.py)."""

import collections
import json
import math
import pickle

import numpy as np
import pytest
import safetensors.numpy
from ml_collections import ConfigDict
from numpy.testing import assert_allclose, assert_array_equal
from torch_reference import (
    CLASSES,
    CLIP_SHAPE,
    FOLDER,
    IMAGE_SHAPE,
    TRANSFORMERS_WIDTH,
    seeded_pixels,
    seeded_weights,
)

from tests.graph.weight_loading import load_into
from tests.torch_files import Module, as_zip
from tftrain import InputError
from tftrain.models.image_nets import ImageBackbone, image_classifier
from tftrain.models.video_resnet import VideoResNet
from tftrain.weights.names import named_weights
from tftrain.weights.sources import load_weights

REFERENCE = json.loads((FOLDER / "torch_reference.json").read_text())
# The published sizes are for Kinetics, whose further classes each take 512 weights and a bias.
FURTHER_KINETICS_PARAMETERS = (400 - CLASSES) * (512 + 1)


def as_caffe2_blobs(state_dict):
    """Renames a state dict of R(2+1)D-18, and adds the optimizer's state as Caffe2 saves it."""
    lines = (FOLDER / "caffe2_layers.txt").read_text().splitlines()
    layers = dict(line.split() for line in lines if not line.startswith("#"))
    suffixes = {"weight": "w", "bias": "b"}
    norm_suffixes = {"weight": "s", "bias": "b", "running_mean": "rm", "running_var": "riv"}
    blobs = {"model_iter": np.array([7]), "conv1_w_momentum": np.zeros(3)}
    for name, value in state_dict.items():
        torch_layer, _, variable = name.rpartition(".")
        is_norm = f"{torch_layer}.running_mean" in state_dict
        if variable != "num_batches_tracked":
            suffix = norm_suffixes[variable] if is_norm else suffixes[variable]
            blobs[f"{layers[torch_layer]}_{suffix}"] = value
    return blobs


@pytest.fixture(scope="module")
def seeded_file(tmp_path_factory):
    """Gives a function from a reference's name to a file of its weights, which it writes once."""
    folder = tmp_path_factory.mktemp("seeded")
    paths = {}

    def write(name):
        state_dict = seeded_weights(REFERENCE[name]["shapes"])
        if name.endswith("caffe2"):
            path = folder / f"{name}.pkl"
            path.write_bytes(pickle.dumps({"blobs": as_caffe2_blobs(state_dict)}, protocol=2))
        else:
            path = folder / f"{name}.safetensors"
            safetensors.numpy.save_file(state_dict, path)
        return path

    def path_of(name):
        if name not in paths:
            paths[name] = write(name)
        return paths[name]

    yield path_of
    for path in paths.values():  # They are large, and pytest keeps its last few folders.
        path.unlink()


def parameter_count(model):
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def assert_all_loaded(report):
    assert report.missing == []
    assert report.unused == []
    assert report.other_shape == []


def assert_same_logits(actual, expected):
    # A deep network with random weights has logits above 100, and rounding grows with them.
    tolerance = max(1e-3, 5e-5 * np.abs(expected).max())
    assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize(
    ("name", "network", "published_size"),
    [
        ("r2plus1d_18", VideoResNet("r2plus1d"), 31_505_325),
        ("r2plus1d_18_caffe2", VideoResNet("r2plus1d", form="caffe2"), 33_370_839),
        ("r3d_18", VideoResNet("r3d"), 33_371_472),
        ("mc3_18", VideoResNet("mc3"), 11_695_440),
    ],
)
def test_video_networks_have_the_published_size_and_torchvisions_logits(
    seeded_file, name, network, published_size
):
    model = network.build(CLASSES)
    assert_all_loaded(load_into(model, seeded_file(name), model__form=network.form))
    assert_same_logits(model(seeded_pixels(CLIP_SHAPE)), REFERENCE[name]["logits"])
    assert parameter_count(model) + FURTHER_KINETICS_PARAMETERS == published_size


def test_a_video_network_of_bottlenecks_has_torchvisions_size_and_logits(seeded_file):
    reference = REFERENCE["r2plus1d_50"]
    model = VideoResNet("r2plus1d", depth=50).build(CLASSES)
    assert_all_loaded(load_into(model, seeded_file("r2plus1d_50"), model__form="torchvision"))
    assert_same_logits(model(seeded_pixels(CLIP_SHAPE)), reference["logits"])
    assert parameter_count(model) == reference["parameters"]


@pytest.mark.parametrize(
    ("name", "backbone"),
    [
        ("resnet18", ImageBackbone(depth=18)),
        ("resnet50", ImageBackbone(depth=50)),
        pytest.param(
            "transformers_resnet18",
            ImageBackbone(depth=18, width=TRANSFORMERS_WIDTH),
            marks=pytest.mark.quick,
        ),
    ],
)
def test_image_networks_have_the_size_and_logits_of_their_library(seeded_file, name, backbone):
    model = image_classifier(backbone, IMAGE_SHAPE[1:3], CLASSES)
    assert_all_loaded(load_into(model, seeded_file(name)))
    assert_same_logits(model(seeded_pixels(IMAGE_SHAPE)), REFERENCE[name]["logits"])
    assert parameter_count(model) == REFERENCE[name]["parameters"]


@pytest.mark.usefixtures("reachable_hub")
@pytest.mark.parametrize(
    ("name", "depth"),
    [("timm/resnet18.a1_in1k", 18), ("timm/resnet50.a1_in1k", 50), ("microsoft/resnet-50", 50)],
)
def test_trained_resnets_from_the_hub_give_the_logits_of_their_library(name, depth):
    model = image_classifier(ImageBackbone(depth=depth), IMAGE_SHAPE[1:3], 1000)
    assert_all_loaded(load_into(model, f"hf://{name}"))
    assert_same_logits(model(seeded_pixels(IMAGE_SHAPE)), REFERENCE[name]["logits"])


@pytest.mark.usefixtures("reachable_hub")
def test_rescaled_kernels_have_the_size_of_new_ones_and_give_the_same_logits():
    name = "timm/resnet50.a1_in1k"
    model = image_classifier(ImageBackbone(depth=50), IMAGE_SHAPE[1:3], 1000)
    kernel = named_weights(model)["backbone/stage3/block1/conv2/kernel"]
    new_size = np.std(kernel.numpy())
    load_into(model, f"hf://{name}", init__rescale=True)
    assert np.std(kernel.numpy()) == pytest.approx(new_size, rel=0.05)
    assert_same_logits(model(seeded_pixels(IMAGE_SHAPE)), REFERENCE[name]["logits"])


@pytest.mark.parametrize(("name", "mode"), [("r3d", "center"), ("mc3", "repeat")])
def test_an_inflated_resnet_sees_a_still_clip_as_its_frame(seeded_file, name, mode):
    model = VideoResNet(name, stem_pool=True).build(CLASSES)
    report = load_into(model, seeded_file("resnet18"), init__inflate=mode)
    assert_all_loaded(report)
    assert len(report.reshaped) == 20

    still_clip = seeded_pixels(IMAGE_SHAPE)[:1, None].repeat(11, axis=1)
    features = model.get_layer("backbone")(still_clip).numpy()
    middle_step = features[:, features.shape[1] // 2]  # Padding reaches the others.
    logits = model.get_layer("head")(middle_step.mean(axis=(1, 2)))
    assert_same_logits(logits, REFERENCE["resnet18"]["logits"][:1])


@pytest.mark.parametrize(
    ("name", "network", "advice"),
    [
        ("r2plus1d_18", VideoResNet(depth=10, form="caffe2"), "Set model.form=torchvision"),
        ("r2plus1d_18_caffe2", VideoResNet(depth=10, width=2), "Set model.form=caffe2"),
        ("r2plus1d_18", VideoResNet("r3d", 10, width=2), "Set model.name=r2plus1d"),
        ("r2plus1d_18_caffe2", VideoResNet("r3d", 10, width=2), "Set model.name=r2plus1d"),
        ("resnet18", VideoResNet(depth=10, width=2), "Set model.name=r3d or mc3"),
    ],
)
def test_another_kind_of_resnet_is_refused_with_the_key_to_set(seeded_file, name, network, advice):
    with pytest.raises(InputError, match=advice):
        load_into(network.build(CLASSES), seeded_file(name), model__form=network.form)


STEM_KERNEL = np.arange(4 * 3 * 7 * 7, dtype=np.float16).reshape(4, 3, 7, 7)


@pytest.fixture(scope="module")
def narrow_resnet():
    return image_classifier(ImageBackbone(depth=10, width=4), (8, 8), CLASSES)


@pytest.fixture
def stem_file(tmp_path):
    """Holds only the stem's kernel, as DataParallel names it."""
    path = tmp_path / "stem.safetensors"
    safetensors.numpy.save_file({"module.conv1.weight": STEM_KERNEL}, path)
    return path


@pytest.mark.parametrize(
    ("file_name", "settings"),
    [
        ("config.json", {"pretrained_cfg": {"mean": [0.5, 0.25, 0], "std": [1, 2, 3]}}),
        ("preprocessor_config.json", {"image_mean": [0.5, 0.25, 0], "image_std": [1, 2, 3]}),
    ],
)
def test_the_normalisation_that_is_saved_beside_the_weights_is_used(
    narrow_resnet, stem_file, file_name, settings
):
    stem_file.with_name(file_name).write_text(json.dumps(settings))
    loaded = load_into(narrow_resnet, stem_file).loaded
    assert_array_equal(loaded["backbone/pixels/mean"], [0.5, 0.25, 0])
    assert_array_equal(loaded["backbone/pixels/deviation"], [1, 2, 3])


def test_unreadable_settings_beside_the_weights_leave_imagenets_normalisation(
    narrow_resnet, stem_file
):
    stem_file.with_name("config.json").write_text("[not JSON")
    loaded = load_into(narrow_resnet, stem_file).loaded
    assert_array_equal(loaded["backbone/pixels/deviation"], [0.229, 0.224, 0.225])


def test_weights_for_bgr_get_their_input_channels_reversed(narrow_resnet, stem_file):
    loaded = load_into(narrow_resnet, stem_file, init__bgr=True).loaded
    expected = np.einsum("oihw->hwio", STEM_KERNEL[:, [2, 1, 0]])
    assert_array_equal(loaded["backbone/stem/conv/kernel"], expected)


def test_a_trainers_checkpoint_loads_and_the_report_names_its_extras(narrow_resnet, tmp_path):
    path = tmp_path / "last#1.pth"
    checkpoint = {
        "model": {"encoder.conv1.weight": STEM_KERNEL},
        "scheduler": collections.Counter([30]),
    }
    path.write_bytes(as_zip(checkpoint))
    report = load_into(narrow_resnet, path)
    assert_array_equal(report.loaded["backbone/stem/conv/kernel"].T, STEM_KERNEL.swapaxes(2, 3))
    assert report.summary().splitlines()[-2:] == [
        "  skipped: 1 (scheduler [collections.Counter])",
        '  The names were taken from under "model.encoder.".',
    ]


def test_one_of_two_networks_loads_by_the_address_that_the_refusal_gives(narrow_resnet, tmp_path):
    path = tmp_path / "both.safetensors"
    arrays = {"student.conv1.weight": STEM_KERNEL, "teacher.conv1.weight": -STEM_KERNEL}
    safetensors.numpy.save_file(arrays, path)
    with pytest.raises(InputError, match=r"init\.weights=.*both\.safetensors#(student|teacher)$"):
        load_into(narrow_resnet, path)
    assert (
        load_into(narrow_resnet, f"{path}#teacher").loaded["backbone/stem/conv/kernel"].max() == 0
    )


def test_a_whole_module_is_refused_though_other_tensors_lie_beside_it(narrow_resnet, tmp_path):
    path = tmp_path / "last.pth"
    path.write_bytes(as_zip({"model": Module(), "confusion": np.eye(2)}))
    with pytest.raises(InputError, match="no state dict"):
        load_into(narrow_resnet, path)


def test_caffe2s_weights_load_for_a_task_that_has_no_model_keys(tmp_path):
    model = VideoResNet("r3d", depth=10, width=2, form="caffe2").build(CLASSES)
    path = tmp_path / "stem.pkl"
    path.write_bytes(pickle.dumps({"blobs": {"conv1_w": np.ones((2, 3, 3, 7, 7))}}))
    config = ConfigDict({"init": {"inflate": "repeat", "bgr": False}})
    report = load_weights(str(path), model, config)
    assert "backbone/stem/conv/kernel" in report.loaded
    assert 'form="caffe2"' in report.summary()
