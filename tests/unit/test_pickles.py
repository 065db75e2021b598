"""The unpickler that runs no code, and PyTorch's files, which real PyTorch wrote."""

import argparse
import collections
import io
import pickle
import struct
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from torch_reference import FOLDER

from tests.torch_files import (
    Calls,
    Module,
    View,
    as_legacy,
    as_zip,
    pickle_and_storages,
    zip_of,
)
from tftrain.errors import InputError
from tftrain.weights import contents, safe_pickle
from tftrain.weights.safe_pickle import SafeUnpickler, Skipped
from tftrain.weights.torch_file import read_pickled_weights

KERNEL = np.arange(6, dtype=np.float32).reshape(2, 3)


def round_trip(value, protocol=pickle.DEFAULT_PROTOCOL):
    return SafeUnpickler(io.BytesIO(pickle.dumps(value, protocol))).load()


@pytest.fixture
def read(tmp_path):
    def write_and_read(data):
        path = tmp_path / "weights.pth"
        path.write_bytes(data)
        return read_pickled_weights(path)

    return write_and_read


@pytest.mark.parametrize("protocol", [0, 1, 2, 3, 4, 5])
def test_arrays_scalars_and_plain_containers_are_read(protocol):
    saved = {
        "array": np.arange(6, dtype=np.float32).reshape(2, 3).T,
        "big_endian": np.arange(3, dtype=">i4"),
        "scalar": np.float32(1.5),
        "plain": [b"\xff", "text", {1, 2}, None],
    }
    np.testing.assert_equal(round_trip(saved, protocol), saved)


def test_an_array_that_python_2_pickled_as_text_is_read(read):
    data = (
        b"(dS'w'\ncnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR"
        b"(I1\n(I1\ntcnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
        b"I00\nS'\\x00\\x00\\xc0?'\ntbs."
    )
    assert_array_equal(read(data).arrays["w"], [1.5])


def test_an_array_that_lies_under_two_keys_is_read_under_both():
    np.testing.assert_equal(round_trip({"a": KERNEL, "b": KERNEL}), {"a": KERNEL, "b": KERNEL})


@pytest.mark.parametrize("function", [print, getattr, np.load], ids=lambda f: f.__name__)
def test_a_file_of_nothing_but_a_call_is_refused_by_name(read, function):
    with pytest.raises(InputError, match=rf"weights\.pth is refused.*\.{function.__name__}\)"):
        read(pickle.dumps(Calls(function)))


@pytest.mark.parametrize("dtype", [object, [("field", object)]], ids=["objects", "records"])
def test_an_array_that_could_hold_objects_is_skipped(dtype):
    assert isinstance(round_trip(np.zeros(2, dtype)), Skipped)


def test_an_array_of_uninitialised_memory_is_skipped():
    assert isinstance(round_trip(Calls(np.ndarray, (4,))), Skipped)


def test_a_dtype_cannot_be_given_objects_by_its_state():
    fields = {"field": (np.dtype(object), 0)}
    state = (3, "|", None, ("field",), fields, 8, 1, 63)
    assert isinstance(round_trip(Calls(np.dtype, "f8", state=state)), Skipped)

    flagged = Calls(np.dtype, "f8", state=(3, "<", None, None, None, -1, -1, 63))
    assert not round_trip(flagged).hasobject

    built_twice = pickle.dumps(np.dtype("f8"), 2)[:-1] + pickle.NONE + pickle.BUILD + pickle.STOP
    with pytest.raises(pickle.UnpicklingError, match="alters a finished value"):
        SafeUnpickler(io.BytesIO(built_twice)).load()


@pytest.mark.parametrize("save", [as_zip, as_legacy, pickle.dumps])
def test_extras_are_named_and_not_run(read, tmp_path, save):
    marker = tmp_path / "ran"
    checkpoint = {
        "epoch": 3,
        "model": {"fc.weight": KERNEL},
        "optimizer": {"state": {0: {"momentum_buffer": KERNEL}}},
        "scheduler": {"milestones": collections.Counter([20, 30])},
        "args": argparse.Namespace(rate=0.1),
        "hook": Calls(marker.touch),
    }
    found = read(save(checkpoint))
    np.testing.assert_equal(found.arrays, {"model.fc.weight": KERNEL})
    assert found.skipped[:2] == ["scheduler [collections.Counter]", "args [argparse.Namespace]"]
    assert found.skipped[2].startswith("hook [")
    assert found.skipped[3:] == ["epoch", "optimizer"]
    assert not marker.exists()


def test_the_module_of_an_extra_is_not_imported(read, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    data = pickle.dumps({"w": KERNEL, "args": argparse.Namespace()}, 2)
    assert read(data.replace(b"argparse", b"colorsys")).skipped == ["args [colorsys.Namespace]"]
    assert "colorsys" not in sys.modules


def test_weights_in_a_subclass_of_dict_are_read(read):
    saved = collections.defaultdict(list, {"state_dict": {"fc.weight": KERNEL}})
    assert list(read(as_zip(saved)).arrays) == ["state_dict.fc.weight"]


@pytest.mark.parametrize("save", [as_zip, as_legacy])
def test_a_checkpoint_around_a_whole_module_is_refused_with_the_fix(read, save):
    with pytest.raises(InputError, match=r"no state dict.*Module\).*model\.state_dict\(\)"):
        read(save({"args": argparse.Namespace(), "model": Module()}))


def test_an_entry_that_refers_to_itself_is_visited_once(read):
    saved = {"fc.weight": KERNEL}
    saved["model"] = saved
    assert list(read(as_zip(saved)).arrays) == ["fc.weight"]


@pytest.mark.parametrize("save", [as_zip, as_legacy])
@pytest.mark.parametrize(
    ("offset", "shape", "strides", "message"),
    [
        (1, (6,), (1,), "larger than its storage"),
        (0, (2,), (2**40,), "larger than its storage"),
        (5, (6,), (-1,), "out of range"),
        (0, (2**20, 2**20), (0, 0), "claims to hold more"),
    ],
)
def test_a_view_must_fit_its_file(read, save, offset, shape, strides, message):
    with pytest.raises(InputError, match=message):
        read(save({"w": View(KERNEL, offset, shape, strides)}))


def test_a_storage_must_fit_its_file(read):
    data = as_legacy({"w": KERNEL}).replace(struct.pack("<q", 6), struct.pack("<q", 2**60))
    with pytest.raises(InputError, match="larger than the rest of the file"):
        read(data)


def test_a_member_must_fit_its_archive(read):
    data = bytearray(zip_of(*pickle_and_storages({"w": KERNEL}), zipfile.ZIP_DEFLATED))
    unpacked_size = data.rindex(b"PK\x01\x02") + 24
    struct.pack_into("<I", data, unpacked_size, 2**31)
    with pytest.raises(InputError, match="claims to hold more"):
        read(data)


@pytest.mark.parametrize("opcode", [pickle.BINBYTES8, pickle.BYTEARRAY8, pickle.BINUNICODE8])
def test_a_string_must_fit_its_pickle(read, opcode):
    with pytest.raises(InputError, match="cut off"):
        read(opcode + struct.pack("<Q", 2**50) + b"short.")


def test_a_large_memo_index_takes_no_memory():
    data = pickle.NONE + pickle.LONG_BINPUT + struct.pack("<I", 2**32 - 1) + pickle.STOP
    assert SafeUnpickler(io.BytesIO(data)).load() is None


def test_a_nested_key_is_never_hashed(read):
    key = pickle.NONE + (pickle.DUP + pickle.TUPLE2) * 100
    with pytest.raises(InputError, match="holds no weights"):
        read(pickle.EMPTY_DICT + key + pickle.NONE + pickle.SETITEM + pickle.STOP)


@pytest.mark.parametrize(
    ("module", "limit"), [(safe_pickle, "MAX_OPCODES"), (contents, "MAX_ARRAYS")]
)
def test_a_pickle_beyond_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(InputError, match=r"is refused: .* more than 5 "):
        read(pickle.dumps([KERNEL] * 6))


@pytest.mark.parametrize(("file_name", "root"), [("zip.pth", "state_dict."), ("legacy.pt", "")])
def test_files_that_pytorch_saved_are_read_without_it(file_name, root):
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
    arrays = read_pickled_weights(FOLDER / file_name).arrays
    assert arrays.keys() == {root + name for name in expected}
    for name, value in expected.items():
        assert_array_equal(arrays[root + name].astype(np.float32), value)


def test_a_whole_module_that_pytorch_saved_is_refused():
    with pytest.raises(InputError, match=r"would run code \(torch\.nn\..*ReLU\)"):
        read_pickled_weights(FOLDER / "module.pth")


def test_a_tensor_that_is_larger_than_its_storage_is_refused(tmp_path):
    path = tmp_path / "short.pth"
    with zipfile.ZipFile(FOLDER / "zip.pth") as whole, zipfile.ZipFile(path, "w") as short:
        for name in whole.namelist():
            data = whole.read(name)
            short.writestr(name, data[:4] if "/data/" in name else data)
    with pytest.raises(InputError, match="larger than its storage"):
        read_pickled_weights(path)
