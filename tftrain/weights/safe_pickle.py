"""Unpickles arrays and plain containers, and refuses all else. A pickle can run any code."""

import codecs
import collections
import pickle
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from tftrain.errors import InputError


def _plain_dtype(*args: Any) -> np.dtype:
    dtype = np.dtype(*args)
    if dtype.kind not in "biufSU":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, not of numbers")
    return dtype


def _ndarray(*_: Any) -> None:
    """Stands for the class, which pickles only name. Calling it would expose raw memory."""
    raise pickle.UnpicklingError("it builds an array from raw memory")


_ALLOWED: dict[str, Any] = {
    "collections.OrderedDict": collections.OrderedDict,
    "_codecs.encode": lambda text, _encoding: codecs.latin_1_encode(text)[0],  # Bytes, protocol 2.
    "numpy.dtype": _plain_dtype,
    "numpy.ndarray": _ndarray,
    "numpy.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
    "numpy.multiarray.scalar": lambda dtype, data: np.frombuffer(
        data.encode("latin1") if isinstance(data, str) else data, dtype
    )[0],
    "numpy.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(
        data, dtype
    ).reshape(shape, order=order),
    "builtins.set": set,
    "__builtin__.set": set,
}


class SafeUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], name: str, more: Mapping[str, Any] | None = None) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote Caffe2's files.
        self._name = name
        self._allowed = _ALLOWED | dict(more or {})

    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core.", "numpy.").replace(
            "numpy.core.", "numpy."
        )
        if wanted not in self._allowed:
            raise InputError(
                f"{self._name} is refused: loading it would run code ({module}.{name}). "
                "Save the weights alone, as a state dict or as safetensors."
            )
        return self._allowed[wanted]
