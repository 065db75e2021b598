"""The reader of .npy files, against NumPy's writer."""

import ast

import numpy as np
import pytest

from tftrain.data.npy import map_npy, read_npy

pytestmark = pytest.mark.parametrize("read", [read_npy, map_npy])


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["u1", "<f2", ">f8", "i4", "?"])
def test_an_array_comes_back_without_the_ast_module(
    tmp_path, monkeypatch, read, dtype, order, version
):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype, order=order)
    path = tmp_path / "array.npy"
    with path.open("wb") as file:
        np.lib.format.write_array(file, array, version)
    with monkeypatch.context() as patch:
        patch.delattr(ast, "parse")
        found = read(path)
    np.testing.assert_array_equal(found, array, strict=True)


def test_a_file_cut_off_anywhere_is_refused(tmp_path, read):
    path = tmp_path / "array.npy"
    np.save(path, np.ones((2, 3)))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"EOF|header|too short"):
            read(path)


def test_an_empty_array_with_an_absurd_side_is_refused(tmp_path, read):
    path = tmp_path / "array.npy"
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (0, 10**30)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="dimension"):
        read(path)


def test_pickled_objects_are_refused(tmp_path, read):
    path = tmp_path / "array.npy"
    np.save(path, np.array([{}, []], dtype=object))
    with pytest.raises(ValueError, match="array of numbers"):
        read(path)
