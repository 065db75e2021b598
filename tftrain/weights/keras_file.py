"""Reads .weights.h5 and .keras files under tftrain's names. Nothing in them is run."""

import io
import tempfile
import zipfile
from pathlib import Path
from typing import IO

import h5py
import keras
import numpy as np

from tftrain.weights.names import named_weights


def read_keras_weights(path: Path, model: keras.Model) -> dict[str, np.ndarray]:
    """Returns a file's arrays, without the optimizer's.

    An array that lies where Keras would save a weight of `model` gets that weight's name. The
    others keep their HDF5 paths.
    """
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            datasets = _read_datasets(io.BytesIO(archive.read("model.weights.h5")))
    else:
        datasets = _read_datasets(path)
    names = _names_by_hdf5_path(model)
    return {
        names.get(hdf5_path, hdf5_path): array
        for hdf5_path, array in datasets.items()
        if not hdf5_path.startswith("optimizer/")
    }


def _read_datasets(source: Path | IO[bytes]) -> dict[str, np.ndarray]:
    datasets = {}

    def visit(hdf5_path: str, item: h5py.HLObject) -> None:
        # External and virtual datasets would read other files on this machine.
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
            datasets[hdf5_path] = np.asarray(item)

    with h5py.File(source) as file:
        file.visititems(visit)
    return datasets


def _names_by_hdf5_path(model: keras.Model) -> dict[str, str]:
    """Finds where Keras saves each weight, by having it save weights filled with their indices.

    Keras's layout is its own affair, so it is observed and not copied. The model gets its values
    back afterwards.
    """
    weights = named_weights(model)
    values = {name: weight.numpy() for name, weight in weights.items()}
    try:
        for index, weight in enumerate(weights.values()):
            weight.assign(np.full(weight.shape, index, weight.dtype))
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "numbered.weights.h5"
            model.save_weights(path)
            numbered = _read_datasets(path)
    finally:
        for name, weight in weights.items():
            weight.assign(values[name])
    names = list(weights)
    return {
        hdf5_path: names[int(array.flat[0])] for hdf5_path, array in numbered.items() if array.size
    }
