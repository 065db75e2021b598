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
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            arrays = _datasets(io.BytesIO(archive.read("model.weights.h5")))
    else:
        arrays = _datasets(path)
    names = _places(model)
    return {
        names.get(place, place): x
        for place, x in arrays.items()
        if not place.startswith("optimizer/")
    }


def _datasets(source: Path | IO[bytes]) -> dict[str, np.ndarray]:
    arrays = {}

    def visit(place: str, item: h5py.HLObject) -> None:
        if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
            arrays[place] = np.asarray(item)

    with h5py.File(source) as file:
        file.visititems(visit)
    return arrays


def _places(model: keras.Model) -> dict[str, str]:
    """Where Keras files a weight is its own affair, so we have it save numbered ones and look."""
    weights = named_weights(model)
    names, values = list(weights), [weight.numpy() for weight in weights.values()]
    try:
        for number, weight in enumerate(weights.values()):
            weight.assign(np.full(weight.shape, number, weight.dtype))
        with tempfile.TemporaryDirectory() as scratch:
            model.save_weights(path := Path(scratch) / "numbered.weights.h5")
            return {place: names[int(x.flat[0])] for place, x in _datasets(path).items() if x.size}
    finally:
        for weight, value in zip(weights.values(), values, strict=True):
            weight.assign(value)
