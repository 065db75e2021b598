"""Reads what `torch.save` wrote, without PyTorch."""

import argparse
import codecs
import collections
import dataclasses
import math
import pickle
import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import ml_dtypes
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


_STORAGES = {
    "Float": np.float32,
    "Double": np.float64,
    "Half": np.float16,
    "BFloat16": ml_dtypes.bfloat16,
    "Long": np.int64,
    "Int": np.int32,
    "Short": np.int16,
    "Char": np.int8,
    "Byte": np.uint8,
    "Bool": np.bool_,
}
_WRAPPERS = ("state_dict", "model", "model_state_dict", "model_state", "net")


@dataclasses.dataclass(frozen=True)
class _Tensor:
    storage: tuple[str, np.dtype]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self, data: bytes) -> np.ndarray:
        size = self.storage[1].itemsize
        if math.prod(self.shape) * size > len(data):
            raise ValueError("a tensor is larger than its storage")
        # The constructor checks that the view stays inside the buffer.
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.storage[1], data, self.offset * size, strides).copy()


class _TorchUnpickler(SafeUnpickler):
    def __init__(self, file: IO[bytes], name: str) -> None:
        more: dict[str, Any] = {
            f"torch.{kind}Storage": np.dtype(x) for kind, x in _STORAGES.items()
        }
        more["torch._utils._rebuild_tensor_v2"] = lambda *args: _Tensor(*args[:4])
        more["torch._utils._rebuild_tensor"] = lambda *args: _Tensor(*args[:4])
        more["torch._utils._rebuild_parameter"] = lambda tensor, *_: tensor
        more["argparse.Namespace"] = argparse.Namespace  # Training scripts save their flags too.
        super().__init__(file, name, more)
        self.dtypes: dict[str, np.dtype] = {}

    def persistent_load(self, reference: Any) -> tuple[str, np.dtype]:
        _, dtype, key = reference[:3]
        self.dtypes[key] = dtype
        return key, dtype


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Takes the zip format and the one before it, and looks inside a trainer's checkpoint."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            top = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{top}/data.pkl") as file:
                saved = _TorchUnpickler(file, str(path)).load()
            return _arrays(saved, lambda key: archive.read(f"{top}/data/{key}"))
    with path.open("rb") as file:
        for _ in ("magic number", "version", "system"):
            _TorchUnpickler(file, str(path)).load()
        reader = _TorchUnpickler(file, str(path))
        saved, storages = reader.load(), {}
        for key in _TorchUnpickler(file, str(path)).load():
            size = struct.unpack("<q", file.read(8))[0] * reader.dtypes[key].itemsize
            storages[key] = file.read(min(size, path.stat().st_size))
        return _arrays(saved, storages.__getitem__)


def _arrays(saved: Any, storage: Callable[[str], bytes]) -> dict[str, np.ndarray]:
    while inner := next(
        (saved[key] for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), None
    ):
        saved = inner
    tensors = {name: value for name, value in saved.items() if isinstance(value, _Tensor)}
    return {name: tensor.read(storage(tensor.storage[0])) for name, tensor in tensors.items()}
