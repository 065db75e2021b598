"""Reads what `torch.save` wrote, without PyTorch.

Such a file has a pickle, in which each tensor is a view of a storage, and beside it the bytes of
each storage under a key.
"""

import argparse
import dataclasses
import math
import struct
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np
from typing_extensions import override

from tftrain.weights.safe_pickle import SafeUnpickler

# The keys under which trainers' checkpoints hold the state dict.
_WRAPPER_KEYS = ("state_dict", "model", "model_state_dict", "model_state", "net")
_LEGACY_HEADER_PICKLES = 3  # A magic number, a version, and a description of the system.
_LEGACY_ELEMENT_COUNT = struct.Struct("<q")


class _Storage(NamedTuple):
    """Names a run of elements whose bytes lie outside the pickle."""

    key: str
    dtype: np.dtype


@dataclasses.dataclass(frozen=True)
class _Tensor:
    """A view of a storage. Its offset and strides count elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def to_array(self, data: bytes) -> np.ndarray:
        """Copies the view out of its storage's bytes."""
        dtype = self.storage.dtype
        if math.prod(self.shape) * dtype.itemsize > len(data):
            raise ValueError("a tensor is larger than its storage")
        # The constructor checks that the view stays inside the buffer.
        view = np.ndarray(
            self.shape,
            dtype,
            buffer=data,
            offset=self.offset * dtype.itemsize,
            strides=[stride * dtype.itemsize for stride in self.strides],
        )
        return view.copy()


def _rebuild_tensor(
    storage: _Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
) -> _Tensor:
    return _Tensor(storage, offset, shape, strides)


def _rebuild_parameter(tensor: _Tensor, *_: Any) -> _Tensor:
    return tensor


# These widen the security boundary of `safe_pickle`, whose rule holds for them too.
_ALSO_ALLOWED = {
    "torch.FloatStorage": np.dtype(np.float32),
    "torch.DoubleStorage": np.dtype(np.float64),
    "torch.HalfStorage": np.dtype(np.float16),
    "torch.BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "torch.LongStorage": np.dtype(np.int64),
    "torch.IntStorage": np.dtype(np.int32),
    "torch.ShortStorage": np.dtype(np.int16),
    "torch.CharStorage": np.dtype(np.int8),
    "torch.ByteStorage": np.dtype(np.uint8),
    "torch.BoolStorage": np.dtype(np.bool_),
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "argparse.Namespace": argparse.Namespace,  # Training scripts save their flags too.
}


class _TorchUnpickler(SafeUnpickler):
    """Unpickles tensors as `_Tensor`s, and notes the dtype of each storage by its key."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, str(path), _ALSO_ALLOWED)
        self.dtypes: dict[str, np.dtype] = {}

    @override
    def persistent_load(self, reference: Any) -> _Storage:
        _tag, dtype, key = reference[:3]
        self.dtypes[key] = dtype
        return _Storage(key, dtype)


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Returns the tensors of a saved state dict, or of the one inside a trainer's checkpoint.

    It reads both the zip format and the legacy format from before PyTorch 1.6.
    """
    if zipfile.is_zipfile(path):
        return _read_zip(path)
    return _read_legacy(path)


def _read_zip(path: Path) -> dict[str, np.ndarray]:
    """Reads FOLDER/data.pkl, with each storage in FOLDER/data/KEY."""
    with zipfile.ZipFile(path) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{folder}/data.pkl") as file:
            saved = _TorchUnpickler(file, path).load()
        return _to_arrays(saved, lambda key: archive.read(f"{folder}/data/{key}"))


def _read_legacy(path: Path) -> dict[str, np.ndarray]:
    """Reads a header, the saved object, the storages' keys, and then each one's length and data."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        for _ in range(_LEGACY_HEADER_PICKLES):
            _TorchUnpickler(file, path).load()
        unpickler = _TorchUnpickler(file, path)
        saved = unpickler.load()
        keys = _TorchUnpickler(file, path).load()
        storages = {}
        for key in keys:
            (count,) = _LEGACY_ELEMENT_COUNT.unpack(file.read(_LEGACY_ELEMENT_COUNT.size))
            size = count * unpickler.dtypes[key].itemsize
            storages[key] = file.read(min(size, file_size))  # A damaged count can be enormous.
    return _to_arrays(saved, storages.__getitem__)


def _to_arrays(saved: Any, read_storage: Callable[[str], bytes]) -> dict[str, np.ndarray]:
    while wrapped := _wrapped_dict(saved):
        saved = wrapped
    arrays = {}
    for name, value in saved.items():
        if isinstance(value, _Tensor):
            arrays[name] = value.to_array(read_storage(value.storage.key))
    return arrays


def _wrapped_dict(saved: Any) -> Mapping[str, Any] | None:
    for key in _WRAPPER_KEYS:
        if isinstance(saved.get(key), Mapping):
            return saved[key]
    return None
