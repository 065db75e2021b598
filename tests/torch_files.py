"""Writes files as `torch.save` does, without PyTorch. Each NumPy array becomes a tensor."""

import collections
import dataclasses
import io
import pickle
import zipfile

import numpy as np

LEGACY_HEADER = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))


class Calls:
    """Pickles as a call of a function, whose result is then given a state."""

    def __init__(self, function, *args, state=None):
        self.call = (function, args, state)

    def __reduce__(self):
        return self.call


class FloatStorage:
    """Is renamed to PyTorch's class in the finished pickle."""


def _rebuild_tensor_v2():
    """Is renamed to PyTorch's function in the finished pickle."""


class Module:
    """Pickles as a whole network does."""

    def __init__(self):
        self._parameters = {"weight": np.ones((2, 2))}


@dataclasses.dataclass
class View:
    """A tensor that may claim anything of its storage."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


@dataclasses.dataclass
class _Storage:
    key: str
    count: int


class _Pickler(pickle.Pickler):
    def __init__(self, file):
        super().__init__(file, protocol=2)
        self.storages = {}

    def persistent_id(self, value):
        if isinstance(value, _Storage):
            return "storage", FloatStorage, value.key, "cpu", value.count, None
        return None

    def reducer_override(self, value):
        if isinstance(value, np.ndarray):
            strides = tuple(stride // value.itemsize for stride in value.copy().strides)
            value = View(value, 0, value.shape, strides)
        if not isinstance(value, View):
            return NotImplemented
        storage = _Storage(str(len(self.storages)), value.storage.size)
        self.storages[storage.key] = value.storage.astype(np.float32).tobytes()
        hooks = collections.OrderedDict()
        return _rebuild_tensor_v2, (storage, value.offset, value.shape, value.strides, False, hooks)


def pickle_and_storages(saved):
    """Returns the pickle, and each storage's bytes by its key."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(saved)
    data = file.getvalue()
    for module, name in (("torch", "FloatStorage"), ("torch._utils", "_rebuild_tensor_v2")):
        data = data.replace(f"{__name__}\n{name}\n".encode(), f"{module}\n{name}\n".encode())
    return data, pickler.storages


def zip_of(data, storages, compression=zipfile.ZIP_STORED):
    """Returns the zip format's bytes around a pickle."""
    members = {"data.pkl": data} | {f"data/{key}": value for key, value in storages.items()}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, value in members.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), value, compression)
    return file.getvalue()


def as_zip(saved):
    """Returns the bytes of the format since PyTorch 1.6."""
    return zip_of(*pickle_and_storages(saved))


def as_legacy(saved):
    """Returns the bytes of the format before it."""
    data, storages = pickle_and_storages(saved)
    parts = [LEGACY_HEADER, data, pickle.dumps(list(storages), 2)]
    for value in storages.values():
        parts += [(len(value) // 4).to_bytes(8, "little"), value]
    return b"".join(parts)
