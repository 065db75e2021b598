"""The unpickler that runs no code, and PyTorch's files, which real PyTorch wrote."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from torch_reference import FOLDER

from tftrain.errors import InputError
from tftrain.weights.safe_pickle import SafeUnpickler
from tftrain.weights.torch_file import read_state_dict


class Calls:
    """Pickles as a call of a function."""

    def __init__(self, function, *args):
        self.call = (function, args)

    def __reduce__(self):
        return self.call


def round_trip(value, protocol=pickle.DEFAULT_PROTOCOL):
    return SafeUnpickler(io.BytesIO(pickle.dumps(value, protocol)), "weights.pkl").load()


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_arrays_scalars_and_plain_containers_are_read(protocol):
    saved = {
        "array": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "scalar": np.float32(1.5),
        "plain": [b"\xff", "text", {1, 2}, None],
    }
    np.testing.assert_equal(round_trip(saved, protocol), saved)


@pytest.mark.parametrize("function", [print, getattr, np.load], ids=lambda f: f.__name__)
def test_any_other_function_is_refused_by_name(function):
    with pytest.raises(InputError, match=rf"weights\.pkl is refused.*\.{function.__name__}\)"):
        round_trip(Calls(function))


@pytest.mark.parametrize("dtype", [object, [("field", object)]], ids=["objects", "records"])
def test_an_array_that_could_hold_objects_is_refused(dtype):
    with pytest.raises(pickle.UnpicklingError, match="not of numbers"):
        round_trip(np.zeros(2, dtype))


def test_an_array_of_uninitialised_memory_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="raw memory"):
        round_trip(Calls(np.ndarray, (4,)))


@pytest.mark.parametrize("file_name", ["zip.pth", "legacy.pt"])
def test_files_that_pytorch_saved_are_read_without_it(file_name):
    matrix = np.arange(12).reshape(3, 4)
    expected = {
        "matrix": matrix,
        "transposed": matrix.T,
        "column": matrix[1:, 2],
        "float16": matrix,
        "bfloat16": matrix,
        "scalar": 7,
        "parameter": matrix + 1,
    }
    arrays = read_state_dict(FOLDER / file_name)
    assert arrays.keys() == expected.keys()
    for name, value in expected.items():
        assert_array_equal(arrays[name].astype(np.float32), value)


def test_a_whole_module_that_pytorch_saved_is_refused():
    with pytest.raises(InputError, match=r"would run code \(torch\.nn\..*ReLU\)"):
        read_state_dict(FOLDER / "module.pth")


def test_a_tensor_that_is_larger_than_its_storage_is_refused(tmp_path):
    path = tmp_path / "short.pth"
    with zipfile.ZipFile(FOLDER / "zip.pth") as whole, zipfile.ZipFile(path, "w") as short:
        for name in whole.namelist():
            data = whole.read(name)
            short.writestr(name, data[:4] if "/data/" in name else data)
    with pytest.raises(ValueError, match="larger than its storage"):
        read_state_dict(path)
