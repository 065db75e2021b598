"""Reads what `torch.save` wrote, without PyTorch, and plain pickles of arrays, such as Caffe2's.

PyTorch's file has a pickle, in which each tensor is a view of a storage, and beside it the bytes
of each storage under a key.
"""

import dataclasses
import functools
import io
import math
import mmap
import zipfile
from collections.abc import Callable
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import ml_dtypes
import numpy as np
from typing_extensions import override

from tftrain.errors import InputError
from tftrain.weights.contents import Contents, LazyArray, find_contents
from tftrain.weights.safe_pickle import (
    MAX_NAME_LENGTH,
    LimitError,
    SafeUnpickler,
    Skipped,
    Stream,
    is_shape,
    is_size,
)
from tftrain.weights.sizes import check_claimed_size, open_zip, read_member

_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_COUNT_BYTES = 8

_DTYPES: dict[str, np.dtype] = {
    "FloatStorage": np.dtype(np.float32),
    "DoubleStorage": np.dtype(np.float64),
    "HalfStorage": np.dtype(np.float16),
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "LongStorage": np.dtype(np.int64),
    "IntStorage": np.dtype(np.int32),
    "ShortStorage": np.dtype(np.int16),
    "CharStorage": np.dtype(np.int8),
    "ByteStorage": np.dtype(np.uint8),
    "BoolStorage": np.dtype(np.bool_),
}
# Tensors of these are skipped, but the legacy format can only be passed over by their sizes.
_ITEM_SIZES = {name: dtype.itemsize for name, dtype in _DTYPES.items()} | {
    "ComplexFloatStorage": 8,
    "ComplexDoubleStorage": 16,
    "QInt8Storage": 1,
    "QUInt8Storage": 1,
    "QInt32Storage": 4,
    "UntypedStorage": 1,
}


@dataclasses.dataclass(frozen=True)
class _Storage:
    """Names a run of elements whose bytes lie outside the pickle."""

    key: str
    kind: str  # Such as "FloatStorage".
    offset: int = 0


@dataclasses.dataclass(frozen=True)
class _Tensor(LazyArray):
    """A view of a storage. Its offset and strides count elements."""

    key: str
    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """The size of a copy."""
        return math.prod(self.shape) * self.dtype.itemsize

    def to_array(self, data: bytes) -> np.ndarray:
        """Returns a read-only view of its storage's bytes."""
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        itemsize = self.dtype.itemsize
        axes = zip(self.shape, self.strides, strict=True)
        last = self.offset + sum((size - 1) * stride for size, stride in axes)
        if (last + 1) * itemsize > len(data):
            raise UnpicklingError("a tensor is larger than its storage")
        strides = [stride * itemsize for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, data, self.offset * itemsize, strides)


class _TorchUnpickler(SafeUnpickler):
    """Unpickles tensors as `_Tensor`s, and notes the kind of each storage by its key."""

    def __init__(self, stream: Stream) -> None:
        super().__init__(stream)
        self.kinds: dict[str, str] = {}

    @override
    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case "module", Skipped() as module_class, *_:  # The legacy format adds its source.
                return module_class
            case "storage", Skipped(name), str(key), *_ if len(key) <= MAX_NAME_LENGTH:
                kind = name.rpartition(".")[2]
                self.kinds.setdefault(key, kind)
                return _Storage(key, kind, _storage_offset(reference))
        return super().persistent_load(reference)

    @override
    def call(self, name: str, args: tuple[Any, ...]) -> Any:
        match name.removeprefix("torch._utils."), args:
            case "_rebuild_tensor" | "_rebuild_tensor_v2", (_Storage(), _, _, _, *_):
                return _rebuild_tensor(*args[:4])
            case "_rebuild_parameter" | "_rebuild_parameter_with_state", (tensor, *_):
                return tensor
        return super().call(name, args)


def _storage_offset(reference: Any) -> int:
    """Before PyTorch 0.4, a storage could itself be a view of another."""
    match reference:
        case _, _, _, _, _, (_, offset, _) if is_size(offset):
            return offset
    return 0


def _rebuild_tensor(storage: _Storage, offset: Any, shape: Any, strides: Any) -> _Tensor | Skipped:
    if storage.kind not in _DTYPES:
        return Skipped(f"torch.{storage.kind}")
    if not (is_size(offset) and is_shape(shape) and is_shape(strides)):
        raise UnpicklingError("a tensor's offset, shape or strides are out of range")
    if len(shape) != len(strides):
        raise UnpicklingError("a tensor's strides do not fit its shape")
    return _Tensor(storage.key, _DTYPES[storage.kind], storage.offset + offset, shape, strides)


def read_pickled_weights(path: Path) -> Contents:
    """Reads PyTorch's zip format, its legacy format from before 1.6, or a plain pickle.

    Raises:
        InputError: if the file is damaged, passes a limit on its size, or holds no weights.
    """
    try:
        with path.open("rb") as file:
            if file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC:
                return _read_zip(path)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
                first = SafeUnpickler(stream).load()
                if type(first) is int and first == _LEGACY_MAGIC:
                    return _read_legacy(stream, path)
        contents = find_contents(first, path)
        check_claimed_size(path, sum(array.nbytes for array in contents.arrays.values()))
        return contents
    except LimitError as error:
        raise InputError(f"{path} is refused: {error}. Save the weights alone.") from None
    except (OSError, UnpicklingError, ValueError, zipfile.BadZipFile) as error:
        raise damage_refusal(path, error) from None


def damage_refusal(path: Path, error: Exception) -> InputError:
    """Returns the error for a weights file of any format that its reader gave up on."""
    reason = str(error)[:200].rstrip(".")  # It may quote any amount of the file.
    return InputError(
        f"{path} is cut off, damaged or not a {path.suffix.lower()} file of weights: {reason}. "
        "Fetch it again, or save the weights alone."
    )


def _read_zip(path: Path) -> Contents:
    """Reads FOLDER/data.pkl, with each storage in FOLDER/data/KEY."""
    with open_zip(path) as archive:
        names = archive.namelist()
        folder = names[0].partition("/")[0] if names else ""
        byte_order = f"{folder}/byteorder"
        if byte_order in names and read_member(archive, byte_order) == b"big":
            raise UnpicklingError("it was saved on a big-endian machine")
        saved = _TorchUnpickler(io.BytesIO(read_member(archive, f"{folder}/data.pkl"))).load()
        return _with_arrays(saved, path, lambda key: read_member(archive, f"{folder}/data/{key}"))


def _read_legacy(stream: mmap.mmap, path: Path) -> Contents:
    """Reads a header, the saved object, the storages' keys, and then each one's length and data."""
    _version = SafeUnpickler(stream).load()
    _system = SafeUnpickler(stream).load()
    unpickler = _TorchUnpickler(stream)
    saved = unpickler.load()
    keys = SafeUnpickler(stream).load()
    if not isinstance(keys, list):
        raise UnpicklingError("it does not list its storages")
    spans = {}
    end = stream.tell()
    for key in keys:
        if not isinstance(key, str) or unpickler.kinds.get(key) not in _ITEM_SIZES:
            raise UnpicklingError("it lists a storage of an unknown kind")
        start = end + _LEGACY_COUNT_BYTES
        count = int.from_bytes(stream[end:start], "little")
        end = start + count * _ITEM_SIZES[unpickler.kinds[key]]
        if end > len(stream):
            raise UnpicklingError("a storage is larger than the rest of the file")
        spans[key] = slice(start, end)
    return _with_arrays(saved, path, lambda key: stream[spans[key]] if key in spans else b"")


def _with_arrays(saved: Any, path: Path, read_storage: Callable[[str], bytes]) -> Contents:
    """Returns the contents of the saved object, with an array in the place of each tensor."""
    contents = find_contents(saved, path)
    check_claimed_size(path, sum(array.nbytes for array in contents.arrays.values()))
    read_once = functools.cache(read_storage)
    for name, value in contents.arrays.items():
        if isinstance(value, _Tensor):
            contents.arrays[name] = value.to_array(read_once(value.key))
    return contents
