"""Reads whatever `init.weights` names: a run, a checkpoint, a weights file or a hub's model."""

import contextlib
import json
import pickle
import struct
import zipfile
from pathlib import Path

import keras
import ml_dtypes
import numpy as np
import safetensors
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
from tftrain.weights.pickles import SafeUnpickler, read_state_dict
from tftrain.weights.resnets import PIXELS, SourceWeights, check_form, convert
from tftrain.weights.warm_start import LoadReport, warm_start

_SAFETENSORS_TYPES = {"F64": "f8", "F32": "f4", "F16": "f2", "BF16": ml_dtypes.bfloat16}
_SAFETENSORS_TYPES |= {"I64": "i8", "I32": "i4", "I16": "i2", "I8": "i1", "U8": "u1", "BOOL": "?"}
_DAMAGE = (OSError, EOFError, ValueError, TypeError, LookupError, AttributeError, struct.error)
_DAMAGE_BY_FORMAT = (pickle.UnpicklingError, zipfile.BadZipFile, safetensors.SafetensorError)


def load_weights(source: str, model: keras.Model, config: ConfigDict) -> LoadReport:
    """Returns the source's arrays that fit the model, and the report. The model is not changed."""
    path = (
        hub.download(source) if source.startswith("hf://") else local_path(source, "init.weights")
    )
    wanted = named_weights(model)
    if not path.exists():
        raise InputError(
            f"The weights {source} do not exist. Name a run, a checkpoint, a file or hf://owner/name."
        )
    if path.is_dir():
        offer = SourceWeights(_read_run(path))
    else:
        offer = convert(_read_file(path, model), wanted, config, source)
        if PIXELS[0] in offer.arrays and (stated := _stated_normalization(path.parent)):
            offer.arrays.update(zip(PIXELS, stated, strict=True))
    check_form(offer, wanted, config, source)
    return warm_start(wanted, offer.arrays, source, offer.inflated)


def _read_run(path: Path) -> dict[str, np.ndarray]:
    """A run gives its latest checkpoint."""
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
            return {
                name: np.frombuffer(x["data"], _SAFETENSORS_TYPES[x["dtype"]]).reshape(x["shape"])
                for name, x in safetensors.deserialize(path.read_bytes())
            }
        if suffix in (".pth", ".pt", ".bin", ".tar", ".ckpt"):
            return read_state_dict(path)
        if suffix in (".h5", ".keras"):
            return read_keras_weights(path, model)
        if suffix == ".pkl":
            with path.open("rb") as file:
                saved = SafeUnpickler(file, str(path)).load()
            return {k: x for k, x in saved.get("blobs", saved).items() if isinstance(x, np.ndarray)}
    except (*_DAMAGE, *_DAMAGE_BY_FORMAT) as error:
        raise InputError(
            f"{path} is cut off, damaged or not a {suffix} file of weights: {error}"
        ) from None
    raise InputError(
        f"{path} is not a kind of weights file that tftrain reads: "
        ".safetensors, .pth, .pt, .bin, .pkl, .weights.h5 or .keras."
    )


def _stated_normalization(folder: Path) -> list[np.ndarray]:
    """The mean and deviation that timm or transformers saved beside the weights, if any."""
    for name in hub.SETTINGS_FILES:
        with contextlib.suppress(*_DAMAGE):
            fields = json.loads((folder / name).read_bytes())
            timm = fields.get("pretrained_cfg")
            pair = (
                (timm["mean"], timm["std"]) if timm else (fields["image_mean"], fields["image_std"])
            )
            return list(np.array(pair, np.float32).reshape(2, 3))
    return []
