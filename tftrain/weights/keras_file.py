"""Reads .weights.h5 and .keras files under tftrain's names. Nothing in them is run."""

import io
import tempfile
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO

import h5py
import keras
import numpy as np

from tftrain.weights.names import named_weights
from tftrain.weights.prefixes import prefixes_of
from tftrain.weights.sizes import check_claimed_size, open_zip, read_member


def read_keras_weights(path: Path, model: keras.Model) -> dict[str, np.ndarray]:
    """Returns a file's arrays, without the optimizer's.

    An array that lies where Keras would save a weight of `model` gets that weight's name, after
    the path of any model that wraps it all. The others keep their HDF5 paths.
    """
    if zipfile.is_zipfile(path):
        with open_zip(path) as archive:
            datasets = _read_datasets(io.BytesIO(read_member(archive, "model.weights.h5")), path)
    else:
        datasets = _read_datasets(path, path)
    names = _names_by_hdf5_path(model)
    prefix = _wrapper_path(datasets, names)
    renamed = {prefix + hdf5_path: prefix + name for hdf5_path, name in names.items()}
    return {renamed.get(hdf5_path, hdf5_path): array for hdf5_path, array in datasets.items()}


def _wrapper_path(theirs: Collection[str], ours: Collection[str]) -> str:
    """Returns the prefix of all their paths after which all of ours follow, if there is one.

    A path tells only a layer's class and position, so a part that fits could be any other block.
    """
    for prefix in prefixes_of(min(theirs, default="")):
        is_shared = all(hdf5_path.startswith(prefix) for hdf5_path in theirs)
        if is_shared and all(prefix + hdf5_path in theirs for hdf5_path in ours):
            return prefix
    return ""


def _read_datasets(source: Path | IO[bytes], path: Path) -> dict[str, np.ndarray]:
    """Reads all arrays but the optimizer's. `path` is the file on disk that holds the source."""
    datasets = {}

    def visit(hdf5_path: str, item: h5py.HLObject) -> None:
        if not isinstance(item, h5py.Dataset) or hdf5_path.startswith("optimizer/"):
            return
        # External and virtual datasets would read other files on this machine.
        if not item.external and not item.is_virtual:
            datasets[hdf5_path] = item

    with h5py.File(source) as file:
        file.visititems(visit)
        check_claimed_size(path, sum(dataset.nbytes for dataset in datasets.values()))
        return {hdf5_path: np.asarray(dataset) for hdf5_path, dataset in datasets.items()}


def _names_by_hdf5_path(model: keras.Model) -> dict[str, str]:
    """Finds where Keras saves each weight, by having it save weights filled with their numbers.

    Keras's layout is its own affair, so it is observed and not copied. The model gets its values
    back afterwards.
    """
    weights = named_weights(model)
    values = {name: weight.numpy() for name, weight in weights.items()}
    # From 1, and with the shape, since Keras also saves non-weights, such as an optimizer's step.
    name_by_filling = {}
    try:
        for number, (name, weight) in enumerate(weights.items(), 1):
            weight.assign(np.full(weight.shape, number, weight.dtype))
            name_by_filling[float(number), tuple(weight.shape)] = name
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / "numbered.weights.h5"
            model.save_weights(path)
            numbered = _read_datasets(path, path)
    finally:
        for name, weight in weights.items():
            weight.assign(values[name])
    names = {}
    for hdf5_path, array in numbered.items():
        if array.size and (filling := (float(array.flat[0]), array.shape)) in name_by_filling:
            names[hdf5_path] = name_by_filling[filling]
    return names
