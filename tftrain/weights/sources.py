"""Reads whatever `init.weights` names: a run, a checkpoint, a weights file or a hub's model."""

import contextlib
import json
import pickle
import struct
import zipfile
from pathlib import Path

import keras
import ml_dtypes  # noqa: F401 (It teaches NumPy the name "bfloat16", which safetensors asks for.)
import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from tftrain.config.rules import local_path
from tftrain.errors import InputError
from tftrain.rundir import checkpoint
from tftrain.rundir.checkpoint import DamagedCheckpointError
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore
from tftrain.weights import hub
from tftrain.weights.keras_file import read_keras_weights
from tftrain.weights.names import named_weights
from tftrain.weights.resnets import SourceWeights, check_form, convert
from tftrain.weights.safe_pickle import SafeUnpickler
from tftrain.weights.torch_file import read_state_dict
from tftrain.weights.warm_start import LoadReport, warm_start

# What the readers raise for a file that is cut off, or that holds something else than they expect.
_DAMAGE_ERRORS = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    TypeError,
    ValueError,
    pickle.UnpicklingError,
    safetensors.SafetensorError,
    struct.error,
    zipfile.BadZipFile,
)


def load_weights(source: str, model: keras.Model, config: ConfigDict) -> LoadReport:
    """Returns the source's arrays that fit the model, and the report. The model is not changed.

    Raises:
        InputError: if the source is missing, damaged or unsafe, or does not fit the model.
    """
    path = _locate(source)
    variables = named_weights(model)
    if path.is_dir():
        weights = SourceWeights(_read_run(path))
    else:
        weights = convert(_read_file(path, model), variables, config, source)
        if weights.has_pixel_normalization:
            _apply_saved_normalization(weights, path.parent)
    check_form(weights, variables, config, source)
    return warm_start(variables, weights.arrays, source, weights.inflated)


def _locate(source: str) -> Path:
    if source.startswith(hub.SCHEME):
        path = hub.download(source)
    else:
        path = local_path(source, "init.weights")
    if not path.exists():
        raise InputError(
            f"The weights {source} do not exist. "
            "Name a run, a checkpoint, a file or hf://owner/name."
        )
    return path


def _read_run(path: Path) -> dict[str, np.ndarray]:
    """Reads a checkpoint's folder, or the latest checkpoint of a run's folder."""
    try:
        if (path / "meta.json").is_file():
            return checkpoint.read(path).inference_weights()
        if (path / "checkpoints").is_dir():
            return CheckpointStore(RunDir(path)).read().inference_weights()
    except DamagedCheckpointError as error:
        raise InputError(f"The weights cannot be loaded: {error}") from None
    raise InputError(
        f"{path} is neither a run nor a checkpoint's folder. Name the weights file in it."
    )


def _read_file(path: Path, model: keras.Model) -> dict[str, np.ndarray]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".safetensors":
            return _read_safetensors(path)
        if suffix in (".pth", ".pt", ".bin", ".tar", ".ckpt"):
            return read_state_dict(path)
        if suffix in (".h5", ".keras"):
            return read_keras_weights(path, model)
        if suffix == ".pkl":
            return _read_caffe2_blobs(path)
    except _DAMAGE_ERRORS as error:
        raise InputError(
            f"{path} is cut off, damaged or not a {suffix} file of weights: {error}"
        ) from None
    raise InputError(
        f"{path} is not a kind of weights file that tftrain reads: "
        ".safetensors, .pth, .pt, .bin, .pkl, .weights.h5 or .keras."
    )


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    arrays = safetensors.numpy.load_file(path)
    for name, array in arrays.items():
        if np.iscomplexobj(array):  # A cast to a variable's dtype would drop the imaginary part.
            raise ValueError(f"{name} holds complex numbers")
    return arrays


def _read_caffe2_blobs(path: Path) -> dict[str, np.ndarray]:
    """Reads a pickled dict of arrays, which may lie under the key "blobs"."""
    with path.open("rb") as file:
        saved = SafeUnpickler(file, str(path)).load()
    blobs = saved.get("blobs", saved)
    return {name: blob for name, blob in blobs.items() if isinstance(blob, np.ndarray)}


def _apply_saved_normalization(weights: SourceWeights, folder: Path) -> None:
    """Takes the pixels' mean and deviation from timm's or transformers' settings, if it can."""
    for name in hub.SETTINGS_FILES:
        with contextlib.suppress(*_DAMAGE_ERRORS):
            settings = json.loads((folder / name).read_bytes())
            timm_settings = settings.get("pretrained_cfg")
            if timm_settings:
                saved = [timm_settings["mean"], timm_settings["std"]]
            else:
                saved = [settings["image_mean"], settings["image_std"]]
            mean, deviation = np.array(saved, np.float32).reshape(2, 3)
            weights.set_pixel_normalization(mean, deviation)
            return
