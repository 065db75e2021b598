"""Tells which transformer a source of weights holds, from the config.json that comes with it."""

import json
import math
import os
from pathlib import Path
from typing import Any

import safetensors

from tftrain.config.transformer_keys import TRANSFORMER_KEYS, TRANSFORMERS, VIDEOMAE
from tftrain.errors import InputError
from tftrain.rundir.forms import EXPORTED_KEYS
from tftrain.rundir.run import META_FILE
from tftrain.weights.hub import ModelFiles

Settings = dict[str, Any]

KNOWN = "ResNet, R(2+1)D, R3D and MC3, and transformers' ViT, DINOv2 and VideoMAE"


_CONFIG_FILE = "config.json"
# What transformers assumes of a setting that a file leaves out.
_DEFAULTS = {
    "hidden_act": "gelu",
    "hidden_size": 768,
    "image_size": 224,
    "intermediate_size": 3072,
    "layer_norm_eps": 1e-12,
    "num_attention_heads": 12,
    "num_channels": 3,
    "num_frames": 16,
    "num_hidden_layers": 12,
    "patch_size": 16,
    "tubelet_size": 2,
    "use_mean_pooling": True,
}
_DINOV2_DEFAULTS = {
    "layer_norm_eps": 1e-6,
    "mlp_ratio": 4,
    "patch_size": 14,
    "use_swiglu_ffn": False,
}


def read_settings(files: ModelFiles) -> Settings:
    """Returns the nearest config.json of a source, or nothing if it has none that can be read."""
    candidates = [path for path in files.settings if path.name == _CONFIG_FILE]
    if (files.weights / META_FILE).is_file():  # A checkpoint lies one or two folders into its run.
        candidates = [folder / _CONFIG_FILE for folder in files.weights.parents[:2]]
    elif files.weights.is_dir():
        candidates = [files.weights / _CONFIG_FILE]
    path = next((path for path in candidates if path.is_file()), None)
    try:
        settings = json.loads(path.read_bytes()) if path else {}
    except (OSError, ValueError, RecursionError):  # Weights that need it will say so.
        return {}
    if not isinstance(settings, dict):
        return {}
    if settings.get("model_type") == "dinov2":
        return _DEFAULTS | _DINOV2_DEFAULTS | settings
    return _DEFAULTS | settings if is_transformer(settings) else settings


def is_transformer(settings: Settings) -> bool:
    """Whether these are transformers' settings for one of the networks that we have."""
    return settings.get("model_type") in TRANSFORMERS


def architecture_name(settings: Settings) -> str:
    """Returns what transformers or timm calls the network, if the settings are theirs."""
    return str(settings.get("model_type") or settings.get("architecture") or "")


def transformer_keys(settings: Settings, source: str) -> dict[str, Any]:
    """Returns `model.name` and the `transformer.*` keys of a source, or nothing for any other.

    Raises:
        InputError: The transformer has a part that ours lacks, or its settings are damaged.
    """
    try:
        if is_transformer(settings):
            return _from_transformers(settings, source)
        return keys_of_run(settings.get("config") if "format_version" in settings else {})
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The config.json of {source} is damaged ({error!r}). Fetch it again."
        ) from None


def keys_of_run(config: Any) -> dict[str, Any]:
    """Does what `transformer_keys` does, for a run's stored config."""
    model = config.get("model")
    name = model.get("name") if isinstance(model, dict) else None
    if name not in TRANSFORMERS or not isinstance(config.get("transformer"), dict):
        return {}
    shape = {
        key.name: config["transformer"].get(key.name.partition(".")[2]) for key in TRANSFORMER_KEYS
    }
    # A user's task may have a network of its own by that name, and then nothing has settled them.
    return {} if None in shape.values() else {"model.name": name, **shape}


def keys_of_export(path: Path) -> dict[str, Any]:
    """Does the same for a file, if it is our safetensors export of a transformer."""
    if path.suffix != ".safetensors":
        return {}
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            stored = json.loads((file.metadata() or {})[EXPORTED_KEYS])
        return {
            name: stored[name] for name in ("model.name", *(key.name for key in TRANSFORMER_KEYS))
        }
    except (OSError, LookupError, TypeError, ValueError, safetensors.SafetensorError):
        return {}  # If the file is damaged, reading its weights says so.


def native_grid(settings: Settings) -> tuple[int, ...]:
    """Returns how many patches the network was trained on, along each axis."""
    height, width = _pair(settings["image_size"])
    patch, _ = _pair(settings["patch_size"])
    grid = (height // patch, width // patch)
    if settings["model_type"] == VIDEOMAE:
        return settings["num_frames"] // settings["tubelet_size"], *grid
    return grid


def _from_transformers(settings: Settings, source: str) -> dict[str, Any]:
    name = settings["model_type"]
    patch_height, patch_width = _pair(settings["patch_size"])
    lacking = {
        f"the activation {settings['hidden_act']}": settings["hidden_act"] != "gelu",
        f"{settings['num_channels']} input channels": settings["num_channels"] != 3,
        "patches that are not square": patch_height != patch_width,
    }
    for part in filter(lacking.get, lacking):
        raise InputError(
            f"{source} has {part}, and tftrain's {name} has GELU and square patches of RGB. Choose "
            "other weights, or bring the network as model.name=module:function."
        )
    is_gated = name == "dinov2" and settings["use_swiglu_ffn"]
    keys = {
        "model.name": name,
        "transformer.width": settings["hidden_size"],
        "transformer.depth": settings["num_hidden_layers"],
        "transformer.heads": settings["num_attention_heads"],
        "transformer.hidden": _hidden_width(settings, is_gated=is_gated),
        "transformer.gated": is_gated,
        "transformer.patch": patch_height,
        "transformer.epsilon": settings["layer_norm_eps"],
    }
    if name == VIDEOMAE:
        keys["transformer.tube"] = settings["tubelet_size"]
        # A checkpoint from pretraining says the same, but no head has ever read its first token.
        is_classifier = "VideoMAEForVideoClassification" in settings.get("architectures", ())
        if is_classifier and not settings["use_mean_pooling"]:
            keys["transformer.pool"] = "first"
    return keys


def _hidden_width(settings: Settings, *, is_gated: bool) -> int:
    if settings["model_type"] != "dinov2":
        return int(settings["intermediate_size"])
    plain = int(settings["hidden_size"] * settings["mlp_ratio"])
    # A SwiGLU has three matrices, so it is two thirds as wide, rounded up to a multiple of 8.
    return math.ceil(int(plain * 2 / 3) / 8) * 8 if is_gated else plain


def _pair(size: Any) -> tuple[int, int]:
    height, width = (size, size) if isinstance(size, int) else size
    return height, width
