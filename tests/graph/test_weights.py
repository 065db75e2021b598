"""Foreign weights, against logits that torchvision computed (tools/torch_reference.py)."""

import json
import pickle
import re

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from torch_reference import CLIP_SHAPE, FOLDER, IMAGE_SHAPE, seeded_pixels, seeded_weights

from tests.configs import make_config
from tftrain import InputError
from tftrain.models.image_nets import ImageBackbone, image_classifier
from tftrain.models.video_resnet import VideoResNet
from tftrain.weights import hub
from tftrain.weights.names import named_weights
from tftrain.weights.sources import load_weights
from tftrain.weights.torch_file import read_state_dict

REFERENCE = json.loads((FOLDER / "torch_reference.json").read_text())


def load(model, source, recipe="video/small", **keys):
    found = load_weights(str(source), model, make_config(recipe, **keys))
    weights = named_weights(model)
    for name, value in found.loaded.items():
        weights[name].assign(value)
    return found


def from_hub(name):
    try:
        hub.download(source := f"hf://{name}")
    except InputError:
        pytest.skip("needs huggingface.co")
    return source


def caffe2_name(name):
    """By the published table of names, for depth 18."""
    layer, _, variable = name.rpartition(".")
    stem = {
        "0": "conv1_middle",
        "1": "conv1_middle_spatbn_relu",
        "3": "conv1",
        "4": "conv1_spatbn_relu",
    }
    parts = {"0.0": "conv_{}_middle", "0.1": "spatbn_{}_middle", "0.3": "conv_{}", "1": "spatbn_{}"}
    if found := re.fullmatch(r"layer(\d)\.(\d)\.(?:conv(\d)|downsample)\.(.+)", layer):
        block = 2 * (int(found[1]) - 1) + int(found[2])
        shortcut = f"shortcut_projection_{block}" + ("_spatbn" if found[4] == "1" else "")
        layer = f"comp_{block}_{parts[found[4]].format(found[3])}" if found[3] else shortcut
    else:
        layer = "last_out_L5" if layer == "fc" else stem[layer[-1]]
    endings = {"weight": "s" if "spatbn" in layer else "w", "bias": "b", "running_mean": "rm"}
    return f"{layer}_{(endings | {'running_var': 'riv'}).get(variable, 'momentum')}"


def small_cnn(classes=3):
    return image_classifier(ImageBackbone("small_cnn", width=4), (8, 8), classes)


@pytest.mark.parametrize(
    ("name", "depth", "parameters"),
    [
        ("r2plus1d_18", 18, 31_505_325),
        ("r2plus1d_18_caffe2", 18, 33_370_839),
        ("r3d_18", 18, 33_371_472),
        ("mc3_18", 18, 11_695_440),
        ("r2plus1d_50", 50, None),
    ],
)
def test_video_networks_have_the_published_size_and_torchvisions_logits(
    tmp_path, name, depth, parameters
):
    weights = seeded_weights(REFERENCE[name]["shapes"])
    form = "caffe2" if "caffe2" in name else "torchvision"
    if form == "caffe2":
        blobs = {caffe2_name(key): value for key, value in weights.items()}
        (path := tmp_path / "w.pkl").write_bytes(pickle.dumps({"blobs": blobs}, protocol=2))
    else:
        safetensors.numpy.save_file(weights, path := tmp_path / "w.safetensors")
    model = VideoResNet(name.partition("_")[0], depth, form=form).build(5)
    found = load(model, path, model__form=form)
    assert not (found.missing or found.unused or found.other_shape)
    assert_allclose(model(seeded_pixels(CLIP_SHAPE)), REFERENCE[name]["logits"], atol=1e-3)
    # The published counts are for 400 classes.
    assert parameters in (None, sum(np.prod(w.shape) for w in model.trainable_weights) + 395 * 513)
    if name.startswith("r2plus1d_18"):
        other = "torchvision" if form == "caffe2" else "caffe2"
        with pytest.raises(InputError, match=f"Set model.form={form}"):
            load(VideoResNet(depth=10, form=other).build(5), path, model__form=other)
        with pytest.raises(InputError, match=r"Set model\.name=r2plus1d"):
            load(VideoResNet("r3d", 10, width=4).build(5), path)


def test_r2plus1d_34_has_the_published_size():
    model = VideoResNet(depth=34, form="caffe2").build(400)
    assert sum(np.prod(weight.shape) for weight in model.trainable_weights) == 63_697_175


@pytest.mark.parametrize("depth", [18, 50])
def test_resnets_from_the_hub_give_torchvisions_logits(depth):
    model = image_classifier(ImageBackbone(depth=depth), IMAGE_SHAPE[1:3], 1000)
    found = load(model, from_hub(f"timm/resnet{depth}.a1_in1k"), "image/small")
    assert not (found.missing or found.unused or found.other_shape)
    assert_allclose(
        model(seeded_pixels(IMAGE_SHAPE)), REFERENCE[f"resnet{depth}"]["logits"], atol=1e-3
    )


@pytest.mark.parametrize(("name", "how"), [("r3d", "center"), ("mc3", "repeat")])
def test_an_inflated_resnet_sees_a_still_clip_as_its_frame(name, how):
    model = VideoResNet(name, stem_pool=True).build(1000)
    found = load(model, from_hub("timm/resnet18.a1_in1k"), init__inflate=how)
    assert len(found.reshaped) == 20 and not found.missing
    clip = seeded_pixels(IMAGE_SHAPE)[:1, None].repeat(11, 1)
    features = model.get_layer("backbone")(clip)
    middle = tf.reduce_mean(
        features[:, features.shape[1] // 2], (1, 2)
    )  # Padding reaches the ends.
    assert_allclose(model.get_layer("head")(middle), REFERENCE["resnet18"]["logits"][:1], atol=1e-3)


def test_the_normalisation_that_is_saved_beside_the_weights_is_used(tmp_path):
    kernel = np.arange(4 * 3 * 49, dtype=np.float16).reshape(4, 3, 7, 7)
    safetensors.numpy.save_file({"module.conv1.weight": kernel}, path := tmp_path / "w.safetensors")
    (tmp_path / "config.json").write_text(
        json.dumps({"pretrained_cfg": {"mean": [0.5] * 3, "std": [2] * 3}})
    )
    model = image_classifier(ImageBackbone(depth=10, width=4), (8, 8), 2)
    loaded = load(model, path, "image/small", init__bgr=True).loaded
    assert_array_equal(loaded["backbone/pixels/deviation"], [2, 2, 2])
    assert loaded["backbone/stem/conv/kernel"][1, 2, 0, 3] == kernel[3, 2, 1, 2]


@pytest.mark.parametrize("name", ["zip.pth", "legacy.pt"])
def test_files_that_pytorch_saved_are_read_without_it(name):
    whole, found = np.arange(12).reshape(3, 4), read_state_dict(FOLDER / name)
    expected = {"whole": whole, "turned": whole.T, "part": whole[1:, 2], "half": whole}
    expected |= {"brain": whole, "count": 7, "parameter": whole + 1}
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert_array_equal(found[key].astype(np.float32), value)


@pytest.mark.parametrize("suffix", [".pkl", ".pth"])
def test_a_pickle_that_would_run_code_is_refused(tmp_path, suffix):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (path := tmp_path / f"w{suffix}").write_bytes(pickle.dumps({"blobs": Trap()}))
    for source in (path, FOLDER / "module.pth"):
        with pytest.raises(InputError, match="would run code"):
            load(small_cnn(), source)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "suffix", [".pkl", ".pth", ".safetensors", ".weights.h5", ".keras", ".npz"]
)
def test_a_damaged_or_unknown_file_is_named(tmp_path, suffix):
    (path := tmp_path / f"w{suffix}").write_bytes((FOLDER / "zip.pth").read_bytes()[:300])
    with pytest.raises(InputError, match=re.escape(str(path))):
        load(small_cnn(), path)


@pytest.mark.parametrize("name", ["w.weights.h5", "w.keras"])
def test_keras_files_load_by_name_and_shape(tmp_path, name):
    theirs, ours = small_cnn(), small_cnn(classes=5)
    (theirs.save if name.endswith("keras") else theirs.save_weights)(tmp_path / name)
    head = ours.get_layer("head").get_weights()[0]
    found = load(ours, tmp_path / name)
    assert len(found.other_shape) == 2 and not found.missing and not found.unused
    pixels = seeded_pixels((1, 8, 8, 3))
    assert_array_equal(*(model.get_layer("backbone")(pixels)["pool"] for model in (ours, theirs)))
    assert_array_equal(ours.get_layer("head").get_weights()[0], head)


def test_a_video_model_is_a_plain_keras_model_of_any_clip_size(tmp_path):
    model = VideoResNet(depth=10, width=4, stem_pool=True, srtg=True, srtg_gate=True).build(3)
    model.save(tmp_path / "m.keras")
    again = keras.saving.load_model(tmp_path / "m.keras")
    for shape in ((1, 1, 8, 8, 3), (2, 5, 21, 30, 3)):
        assert_array_equal(again(seeded_pixels(shape)), model(seeded_pixels(shape)))
