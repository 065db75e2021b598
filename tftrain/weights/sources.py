"""Reads whatever `init.weights` names: a run, a checkpoint, a weights file or a hub's model."""

import contextlib
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import ml_dtypes  # noqa: F401 (It teaches NumPy the name "bfloat16", which safetensors asks for.)
import numpy as np
import safetensors.numpy
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.errors import InputError, abbreviate
from tftrain.rundir import checkpoint
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.checkpoint import DamagedCheckpointError
from tftrain.rundir.store import CheckpointStore
from tftrain.weights import architectures, hub, locating, transformers
from tftrain.weights.architectures import Settings
from tftrain.weights.contents import Contents, code_refusal
from tftrain.weights.keras_file import read_keras_weights
from tftrain.weights.names import named_weights
from tftrain.weights.prefixes import FoundNetwork, find_network
from tftrain.weights.resnets import SourceWeights, check_form, convert, rescale_kernels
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


def transformer_in(source: str) -> dict[str, Any]:
    """Returns `model.name` and the `transformer.*` keys of a source that holds a transformer.

    Raises:
        InputError: if the source is missing, or its settings do not fit our transformer.
    """
    source, _ = locating.split_selector(source)
    return _transformer_keys(locating.locate(source), source)


def _transformer_keys(files: hub.ModelFiles, source: str) -> dict[str, Any]:
    exported = architectures.keys_of_export(files.weights)
    return exported or architectures.transformer_keys(architectures.read_settings(files), source)


def load_weights(source: str, model: keras.Model, config: ConfigDict) -> LoadReport:
    """Returns the source's arrays that fit the model, and the report. The model is not changed.

    Raises:
        InputError: if the source is missing, damaged or unsafe, or does not fit the model.
    """
    source, selected = locating.split_selector(source)
    files = locating.locate(source)
    settings = architectures.read_settings(files)
    variables = named_weights(model)
    is_ours = files.weights.is_dir()
    contents = Contents(_read_run(files.weights)) if is_ours else _read_parts(files.weights, model)

    is_transformer = architectures.is_transformer(settings) and transformers.POSITIONS in variables
    if is_transformer and transformers.has_patches(contents.arrays):
        network = FoundNetwork(arrays=contents.arrays, is_recognized=True)
        weights = transformers.convert(network.arrays, settings, variables, source, selected)
    else:
        network = find_network(contents, variables, source, selected)
        if not network.is_recognized:
            _explain_misfit(contents, settings, files.weights, source)
        weights = SourceWeights(network.arrays)
        if not is_ours:
            weights = convert(network.arrays, variables, config, source)
    if weights.has_pixel_normalization and not is_ours:
        _apply_saved_normalization(weights, files.settings)
    transformers.fit_positions(weights, variables)
    if transformers.POSITIONS in variables:
        _check_transformer(weights, variables, files, source)
    if config.init.get("rescale"):
        rescale_kernels(weights)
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


def _check_transformer(
    weights: SourceWeights, variables: Mapping[str, Any], files: hub.ModelFiles, source: str
) -> None:
    """Refuses weights that are not all of the model's transformer, and warns if it cannot tell."""
    if transformers.POSITIONS not in weights.arrays:
        raise InputError(
            f"{source} holds no transformer, and the model is one. Set model.name to what it "
            "holds, such as resnet."
        )
    transformers.require_whole_backbone(weights, variables, source)
    if not _transformer_keys(files, source):
        log.warning(
            f"{source} does not say how many heads its transformer has. Check transformer.heads "
            "and transformer.epsilon against its run's config.json, or name the run itself."
        )


def _explain_misfit(contents: Contents, settings: Settings, path: Path, source: str) -> None:
    """Refuses a source none of whose names is known, if there is more to say than that."""
    if contents.module:
        raise code_refusal(path, contents.module)
    name = architectures.architecture_name(settings)
    if architectures.is_transformer(settings):
        raise InputError(
            f"{source} holds {name}, which this model is not. The tasks image, reid and video "
            "build it, unless model.name is a function."
        )
    if name and "resnet" not in name:
        raise InputError(
            f"{source} holds {name}, an architecture that tftrain lacks. It has "
            f"{architectures.KNOWN}. Bring any other as model.name=module:function."
        )
    if transformers.has_patches(contents.arrays):
        raise InputError(
            f"{source} holds a transformer, whose shape only its config.json tells. Put that "
            "beside it, as transformers' save_pretrained wrote it."
        )


def _read_run(path: Path) -> dict[str, np.ndarray]:
    """Reads a checkpoint's folder, or the latest checkpoint of a run's folder."""
    try:
        if (path / checkpoint.META_FILE).is_file():
            with locating.on_disk(path) as folder:
                return checkpoint.read(folder).inference_weights()
        if (path / "checkpoints").is_dir():
            return CheckpointStore(open_run(str(path), locating.KEY)).read().inference_weights()
    except DamagedCheckpointError as error:
        raise InputError(f"The weights cannot be loaded: {error}") from None
    raise InputError(
        f"{path} is neither a run nor a checkpoint's folder, and has no model.safetensors. Name "
        "the weights file in it."
    )


def _read_parts(weights: Path, model: keras.Model) -> Contents:
    """Reads a file, or all the files of an index."""
    with locating.on_disk(weights) as path:
        parts = [path.with_name(name) for name in hub.parts_named_in(path)]
        if not parts:
            return _read_file(path, model)
        missing = [part.name for part in parts if not part.is_file()]
        if missing:
            raise InputError(f"{weights.parent} lacks {abbreviate(missing)}. Fetch all shards.")
        arrays: dict[str, Any] = {}
        for part in parts:
            arrays |= _read_file(part, model).arrays
        return Contents(arrays)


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
            if settings.get("do_normalize") is False:
                saved = [[0] * 3, [1] * 3]
            elif timm_settings:
                saved = [timm_settings["mean"], timm_settings["std"]]
            else:
                saved = [settings["image_mean"], settings["image_std"]]
            mean, deviation = np.array(saved, np.float32).reshape(2, 3)
            weights.set_pixel_normalization(mean, deviation)
            return
