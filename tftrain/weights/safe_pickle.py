"""Unpickles arrays and plain containers, and refuses everything that could run code.

This is a security boundary, since weights come from strangers. A pickle can call whatever
`find_class` returns with any arguments, so allow only what is harmless with all of them.
"""

import codecs
import collections
import pickle
from collections.abc import Mapping
from typing import IO, Any, NoReturn

import numpy as np
from typing_extensions import override

from tftrain.errors import InputError

_PLAIN_KINDS = "biufSU"  # Booleans, integers, floats and strings, but no objects or records.


def _encode_bytes(text: str, _encoding: str) -> bytes:
    """Protocol 2 stores bytes as Latin-1 text. A codec that the file names is never looked up."""
    return codecs.latin_1_encode(text)[0]


def _plain_dtype(*args: Any) -> np.dtype:
    dtype = np.dtype(*args)
    if dtype.kind not in _PLAIN_KINDS:
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
    return dtype


def _ndarray(*_: Any) -> NoReturn:
    """Stands for the class, which pickles only name. Calling it would expose raw memory."""
    raise pickle.UnpicklingError("it builds an array from raw memory")


def _empty_array(*_: Any) -> np.ndarray:
    """Returns the array into which the pickle then puts a shape, a dtype and data."""
    return np.empty(0, np.int8)


def _scalar(dtype: np.dtype, data: bytes | str) -> np.generic:
    if isinstance(data, str):  # From Python 2.
        data = data.encode("latin1")
    return np.frombuffer(data, dtype)[0]


def _array_from_buffer(data: bytes, dtype: np.dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape, order=order)


# By the name that a pickle asks for, without the "core" or "_core" in NumPy's.
_ALLOWED: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "_codecs.encode": _encode_bytes,
    "numpy.dtype": _plain_dtype,
    "numpy.ndarray": _ndarray,
    "numpy.multiarray._reconstruct": _empty_array,
    "numpy.multiarray.scalar": _scalar,
    "numpy.numeric._frombuffer": _array_from_buffer,
    "builtins.set": set,
    "__builtin__.set": set,
}


class SafeUnpickler(pickle.Unpickler):
    """An unpickler that imports nothing, and raises `InputError` for a name that it does not allow.

    Args:
        file: the open pickle.
        file_name: what the error calls it.
        also_allowed: further objects, by the "module.name" under which a pickle asks for them.
    """

    def __init__(
        self, file: IO[bytes], file_name: str, also_allowed: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote Caffe2's files.
        self._file_name = file_name
        self._allowed = _ALLOWED | dict(also_allowed or {})

    @override
    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        key = full_name.replace("numpy._core.", "numpy.").replace("numpy.core.", "numpy.")
        if key not in self._allowed:
            raise InputError(
                f"{self._file_name} is refused: loading it would run code ({full_name}). "
                "Save the weights alone, as a state dict or as safetensors."
            )
        return self._allowed[key]
