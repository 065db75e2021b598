"""The kinds of file that `init.weights` can name, whole and damaged."""

import pickle
import re

import h5py
import keras
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal
from torch_reference import FOLDER, seeded_pixels

from tests.graph.weight_loading import load_into
from tftrain import InputError
from tftrain.models.image_nets import ImageBackbone, image_classifier


def small_cnn(classes=3):
    return image_classifier(ImageBackbone("small_cnn", width=4), (8, 8), classes)


@pytest.fixture(scope="module")
def model():
    return small_cnn()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16])
def test_safetensors_of_each_float_type_load_under_our_own_names(tmp_path, model, dtype):
    kernel = np.arange(48).reshape(16, 3) / 4
    path = tmp_path / "head.safetensors"
    safetensors.numpy.save_file({"head/kernel": kernel.astype(dtype)}, path)
    load_into(model, path)
    assert_array_equal(model.get_layer("head").kernel, kernel)


def test_complex_weights_are_refused(tmp_path, model):
    path = tmp_path / "head.safetensors"
    safetensors.numpy.save_file({"head/kernel": np.ones((16, 3), np.complex64)}, path)
    with pytest.raises(InputError, match="head/kernel holds complex numbers"):
        load_into(model, path)


@pytest.mark.parametrize(
    ("name", "method"), [("m.weights.h5", "save_weights"), ("m.keras", "save")]
)
def test_keras_files_load_by_name_and_shape(tmp_path, name, method):
    source = small_cnn(classes=3)
    getattr(source, method)(tmp_path / name)
    target = small_cnn(classes=5)
    initial_head = target.get_layer("head").kernel.numpy()

    report = load_into(target, tmp_path / name)
    assert len(report.other_shape) == 2
    assert report.missing == report.unused == []
    pixels = seeded_pixels((1, 8, 8, 3))
    expected = source.get_layer("backbone")(pixels)["pool"]
    assert_array_equal(target.get_layer("backbone")(pixels)["pool"], expected)
    assert_array_equal(target.get_layer("head").kernel, initial_head)


def test_a_keras_file_of_a_model_that_wraps_ours_loads(tmp_path):
    def dense():
        return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, name="fc")])

    source = dense()
    keras.Sequential([keras.Input((2,)), source]).save_weights(tmp_path / "m.weights.h5")
    report = load_into(dense(), tmp_path / "m.weights.h5")
    assert_array_equal(report.loaded["fc/kernel"], source.get_layer("fc").kernel)
    assert 'under "layers/sequential/"' in report.summary()


def test_a_second_optimizer_in_a_keras_file_is_not_taken_for_a_weight(tmp_path):
    def with_optimizer():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, name="fc")])
        model.second_optimizer = keras.optimizers.SGD()
        return model

    source = with_optimizer()
    source.save_weights(tmp_path / "m.weights.h5")
    report = load_into(with_optimizer(), tmp_path / "m.weights.h5")
    assert_array_equal(report.loaded["fc/kernel"], source.get_layer("fc").kernel)


def test_a_keras_file_that_claims_an_enormous_array_is_refused(tmp_path, model):
    with h5py.File(tmp_path / "m.weights.h5", "w") as file:
        file.create_dataset("layers/dense/vars/0", (2**20, 2**20), np.float32)
    with pytest.raises(InputError, match="claims to hold more"):
        load_into(model, tmp_path / "m.weights.h5")


@pytest.mark.quick
@pytest.mark.parametrize("suffix", [".pkl", ".pth"])
def test_a_pickle_that_would_run_code_is_refused(tmp_path, model, suffix):
    marker = tmp_path / "ran"

    class CreatesMarker:
        def __reduce__(self):
            return open, (str(marker), "w")

    path = tmp_path / f"weights{suffix}"
    path.write_bytes(pickle.dumps({"blobs": CreatesMarker()}))
    with pytest.raises(InputError, match="would run code"):
        load_into(model, path)
    assert not marker.exists()


@pytest.mark.parametrize("suffix", [".pkl", ".pth", ".safetensors", ".weights.h5", ".keras"])
@pytest.mark.parametrize("length", [0, 300])
def test_a_damaged_file_is_named(tmp_path, model, suffix, length):
    path = tmp_path / f"weights{suffix}"
    path.write_bytes((FOLDER / "zip.pth").read_bytes()[:length])
    with pytest.raises(InputError, match=re.escape(f"{path} is cut off, damaged")):
        load_into(model, path)


def test_an_unknown_kind_of_file_is_named_with_the_known_kinds(tmp_path, model):
    path = tmp_path / "weights.npz"
    np.savez(path, kernel=np.ones((16, 3)))
    with pytest.raises(InputError, match=re.escape(str(path)) + r" is not a kind.*\.safetensors"):
        load_into(model, path)


def test_a_missing_file_is_refused(tmp_path, model):
    with pytest.raises(InputError, match="do not exist"):
        load_into(model, tmp_path / "absent.pth")


def test_a_folder_that_is_no_run_is_refused(tmp_path, model):
    with pytest.raises(InputError, match="neither a run nor a checkpoint"):
        load_into(model, tmp_path)
