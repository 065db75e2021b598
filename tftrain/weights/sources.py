"""Reads whatever `init.weights` names: a run, a checkpoint, a weights file or a hub's model."""

import contextlib
import json
import zipfile
from pathlib import Path

import keras
import ml_dtypes  # noqa: F401 (It teaches NumPy the name "bfloat16", which safetensors asks for.)
import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from tftrain import stores
from tftrain.config.rules import local_path
from tftrain.errors import InputError
from tftrain.rundir import checkpoint
from tftrain.rundir.checkpoint import DamagedCheckpointError
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore
from tftrain.weights import hub, stored
from tftrain.weights.contents import Contents, code_refusal
from tftrain.weights.keras_file import read_keras_weights
from tftrain.weights.names import named_weights
from tftrain.weights.prefixes import SELECTOR, find_network
from tftrain.weights.resnets import SourceWeights, check_form, convert
from tftrain.weights.torch_file import damage_refusal, read_pickled_weights
from tftrain.weights.warm_start import LoadReport, warm_start

_PICKLE_SUFFIXES = (".pth", ".pt", ".bin", ".tar", ".ckpt", ".pkl")
# What the libraries raise for a file that is cut off, or holds something else than they expect.
_DAMAGE_ERRORS = (
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    TypeError,
    ValueError,
    safetensors.SafetensorError,
    zipfile.BadZipFile,
)


def load_weights(source: str, model: keras.Model, config: ConfigDict) -> LoadReport:
    """Returns the source's arrays that fit the model, and the report. The model is not changed.

    Raises:
        InputError: if the source is missing, damaged or unsafe, or does not fit the model.
    """
    source, selected = _split_selector(source)
    if source.startswith(hub.SCHEME) or not stores.is_url(source):
        return _load(_locate(source), source, selected, model, config)
    with stored.fetched(source) as path:
        return _load(_with_settings(path), source, selected, model, config)


def _load(
    files: hub.ModelFiles, source: str, selected: str | None, model: keras.Model, config: ConfigDict
) -> LoadReport:
    path = files.weights
    variables = named_weights(model)
    contents = Contents(_read_run(path)) if path.is_dir() else _read_file(path, model)
    network = find_network(contents, variables, source, selected)
    if contents.module and not network.is_recognized:
        raise code_refusal(path, contents.module)
    if path.is_dir():
        weights = SourceWeights(network.arrays)
    else:
        weights = convert(network.arrays, variables, config, source)
        if weights.has_pixel_normalization:
            _apply_saved_normalization(weights, files.settings)
    check_form(weights, variables, source)
    return warm_start(
        variables,
        weights.arrays,
        source,
        weights.inflated,
        unused=network.unused,
        skipped=contents.skipped + network.skipped,
        notes=network.notes + weights.notes,
    )


def _split_selector(source: str) -> tuple[str, str | None]:
    """Splits FILE#PREFIX, unless all of it is the name of a file or folder."""
    file, selector, prefix = source.rpartition(SELECTOR)
    if not selector:
        return source, None
    if stores.is_url(source):
        return file, prefix
    is_whole_name = local_path(source, "init.weights").exists()
    if is_whole_name or not local_path(file, "init.weights").exists():
        return source, None
    return file, prefix


def _locate(source: str) -> hub.ModelFiles:
    if source.startswith(hub.SCHEME):
        return hub.download(source)
    path = local_path(source, "init.weights")
    if not path.exists():
        raise InputError(
            f"The weights {source} do not exist. "
            "Name a run, a checkpoint, a file or hf://owner/name."
        )
    return _with_settings(path)


def _with_settings(path: Path) -> hub.ModelFiles:
    return hub.ModelFiles(path, [path.parent / name for name in hub.SETTINGS_FILES])


def _read_run(path: Path) -> dict[str, np.ndarray]:
    """Reads a checkpoint's folder, or the latest checkpoint of a run's folder."""
    try:
        if (path / checkpoint.META_FILE).is_file():
            return checkpoint.read(path).inference_weights()
        if (path / "checkpoints").is_dir():
            return CheckpointStore(RunDir(path)).read().inference_weights()
    except DamagedCheckpointError as error:
        raise InputError(f"The weights cannot be loaded: {error}") from None
    raise InputError(
        f"{path} is neither a run nor a checkpoint's folder. Name the weights file in it."
    )


def _read_file(path: Path, model: keras.Model) -> Contents:
    suffix = path.suffix.lower()
    if suffix in _PICKLE_SUFFIXES:
        return read_pickled_weights(path)
    try:
        if suffix == ".safetensors":
            return Contents(_read_safetensors(path))
        if suffix in (".h5", ".keras"):
            return Contents(read_keras_weights(path, model))
    except _DAMAGE_ERRORS as error:
        raise damage_refusal(path, error) from None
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


def _apply_saved_normalization(weights: SourceWeights, settings_files: list[Path]) -> None:
    """Takes the pixels' mean and deviation from timm's or transformers' settings, if it can."""
    for path in settings_files:
        with contextlib.suppress(*_DAMAGE_ERRORS):
            settings = json.loads(path.read_bytes())
            timm_settings = settings.get("pretrained_cfg")
            if timm_settings:
                saved = [timm_settings["mean"], timm_settings["std"]]
            else:
                saved = [settings["image_mean"], settings["image_std"]]
            mean, deviation = np.array(saved, np.float32).reshape(2, 3)
            weights.set_pixel_normalization(mean, deviation)
            return
