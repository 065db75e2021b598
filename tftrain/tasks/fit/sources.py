"""From what a user passes as data to a split."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.errors import InputError, abbreviate
from tftrain.task import Split
from tftrain.tasks.fit.examples import Columns, Form, Parts, leaves_of
from tftrain.tasks.fit.splits import ArraySplit, FitSplit, IndexedSplit, UsersSplit
from tftrain.tasks.fit.streams import DatasetSplit


def open_data(data: Any, name: str, config: ConfigDict) -> FitSplit:
    """Returns the split of a tuple of arrays, anything indexable, a `Split` or a dataset.

    Args:
        data: the examples.
        name: "train", or what messages call other examples.
        config: the run's config.
    """
    split = _as_split(data, name, config)
    split.shuffles = config.data.shuffle
    return split


def open_unlabelled(data: Any, form: Form, config: ConfigDict) -> FitSplit:
    """Returns the split of x alone, as `model.predict` takes it, or of any data that `fit` does."""
    if isinstance(data, Path):
        data = _read_arrays(data, form)
    if isinstance(data, tf.data.Dataset) and isinstance(data.element_spec, tf.TensorSpec):
        data = data.map(lambda x: (x,))
    if _is_array(data) or isinstance(data, dict) or _is_several_inputs(data, form):
        return ArraySplit(Parts(data), "inputs")
    if isinstance(data, list) and data and not isinstance(data[0], tuple | dict):
        data = [(x,) for x in data]
    columns = dataclasses.replace(Columns.of(config.data), may_lack_targets=True)
    return _as_split(data, "inputs", config, columns)


def _as_split(data: Any, name: str, config: ConfigDict, columns: Columns | None = None) -> FitSplit:
    columns = columns or Columns.of(config.data)
    if isinstance(data, tuple):
        if not 1 <= len(data) <= len(Parts._fields):
            raise InputError(
                f"{name} is a tuple of {len(data)}. A tuple holds whole arrays, as (x, y) or "
                "(x, y, sample_weight). Pass single examples in a list."
            )
        return ArraySplit(Parts(*data), name)
    if isinstance(data, tf.data.Dataset):
        return DatasetSplit(data, name, config, columns, is_training=name == "train")
    if isinstance(data, Split):
        return UsersSplit(data, name, columns)
    _check_indexable(data, name)
    return IndexedSplit(data, name, columns, is_parallel=bool(config.data.threads))


def _check_indexable(data: Any, name: str) -> None:
    kind = type(data).__name__
    if isinstance(data, keras.utils.PyDataset):
        raise InputError(
            f"{name} is a {kind}, whose items are whole batches. Pass an object whose items are "
            "single examples, and set train.batch_size."
        )
    if isinstance(data, dict):
        raise InputError(
            f"{name} is a {kind} of {abbreviate(data)}. If these are splits, pass one of them. If "
            "they are arrays, pass a tuple (x, y), each of which may be a dict."
        )
    if _is_array(data):
        raise InputError(f"{name} is a bare {kind}. Pass a tuple, such as (x, y).")
    if isinstance(data, str) or not hasattr(data, "__len__") or not hasattr(data, "__getitem__"):
        raise InputError(
            f"{name} is of the type {kind}. Pass a tuple of arrays (x, y), anything with len() and "
            "indexing that gives such tuples, a tftrain.Split or an unbatched tf.data.Dataset."
        )


def _is_array(data: Any) -> bool:
    """A Hugging Face data set has a shape too, but NumPy cannot take it."""
    return hasattr(data, "shape") and hasattr(data, "__array__")


def _is_several_inputs(data: Any, form: Form) -> bool:
    """Whether it holds an array for each of a model's inputs, and so neither examples nor a y."""
    names = form.names.x
    if not isinstance(data, list | tuple) or not isinstance(names, list | tuple):
        return False
    return len(data) == len(names) and all(map(_is_array, data))


def _read_arrays(path: Path, form: Form) -> Any:
    """Reads x from a .npy file, or from a .npz file that names its arrays as an export does."""
    names = leaves_of(form.names.x)
    try:
        loaded = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        raise InputError(
            f"{path} is no .npy or .npz file of numbers or text. Save a row for each example with "
            f"np.savez(path, {', '.join(f'{name}=...' for name in names)})."
        ) from None
    arrays = {names[0]: loaded} if isinstance(loaded, np.ndarray) else loaded
    missing = [name for name in names if name not in arrays]
    if missing:
        raise InputError(
            f"{path} lacks {', '.join(missing)}. The model takes a .npz file with {form.inputs}."
        )
    return form.inputs.parts(arrays).x
