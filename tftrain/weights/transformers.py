"""Converts the weights of transformers' ViT, DINOv2 and VideoMAE to our names and layouts."""

import re
from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np

from tftrain.errors import InputError, abbreviate
from tftrain.layers.normalization import IMAGENET_DEVIATION, IMAGENET_MEAN
from tftrain.layers.tokens import sinusoids
from tftrain.weights.architectures import Settings, native_grid
from tftrain.weights.prefixes import SELECTOR
from tftrain.weights.resnets import SourceWeights, to_keras_layout

POSITIONS = "backbone/tokens/positions"

_CLASS_TOKEN = "backbone/tokens/class_token"
_PATCHES = "embeddings.patch_embeddings.projection"
_BLOCK = re.compile(r"(?:encoder\.layer|layers)\.(?P<index>\d+)\.(?P<rest>.+)")
# A file has the first of each layer's names, and a state dict of transformers 5 may have the last.
_BLOCK_LAYERS = {
    "attention_norm": ("layernorm_before", "norm1"),
    "query": ("attention.attention.query", "attention.q_proj"),
    "key": ("attention.attention.key", "attention.k_proj"),
    "value": ("attention.attention.value", "attention.v_proj"),
    "attention_out": ("attention.output.dense", "attention.o_proj"),
    "attention_scale": ("layer_scale1",),
    "mlp_norm": ("layernorm_after", "norm2"),
    "mlp_gate_and_in": ("mlp.weights_in",),
    "mlp_gate": ("mlp.gate_proj",),
    "mlp_in": ("intermediate.dense", "mlp.fc1", "mlp.up_proj"),
    "mlp_out": ("output.dense", "mlp.fc2", "mlp.weights_out", "mlp.down_proj"),
    "mlp_scale": ("layer_scale2",),
}
_OUR_LAYERS = {theirs: ours for ours, names in _BLOCK_LAYERS.items() for theirs in names}
_LOOSE_BIASES = {
    "attention.attention.q_bias": "attention.attention.query.bias",
    "attention.attention.v_bias": "attention.attention.value.bias",
}
_OPTIONAL_BIASES = ("/query/bias", "/key/bias", "/value/bias")


def has_patches(names: Mapping[str, Any]) -> bool:
    """Whether some arrays include the patch embedding of one of transformers' networks."""
    return any(name.endswith(f"{_PATCHES}.weight") for name in names)


def convert(
    arrays: Mapping[str, Any],
    settings: Settings,
    variables: Mapping[str, Any],
    source: str,
    selected: str | None,
) -> SourceWeights:
    """Converts a transformer's arrays. Those that we have no name for keep their own.

    Args:
        arrays: a file's arrays.
        settings: its config.json.
        variables: the model's variables, under our names.
        source: what errors call the file.
        selected: a part of the network's prefix, if the user has named one.

    Raises:
        InputError: if the arrays are not all of the network that the settings describe.
    """
    prefix = _prefix(arrays, source, selected)
    outer = prefix.rstrip(".").rpartition(".")[0]  # The head lies beside the network.
    outside = {"classifier": "head", "fc_norm": "backbone/norm"}
    weights = SourceWeights({})
    for name, array in arrays.items():
        layer, _, variable = name.removeprefix(f"{outer}.").rpartition(".")
        ours = None
        if layer in outside:
            ours = _variable_name(outside[layer], variable)
        elif name.startswith(prefix):
            ours = _our_name(name.removeprefix(prefix))
        weights.arrays[ours or name] = to_keras_layout(array) if ours else array

    _split_gates(weights.arrays)
    _take_tokens(weights.arrays, prefix, settings, source)
    for name, variable in variables.items():
        if name.endswith(_OPTIONAL_BIASES):
            weights.arrays.setdefault(name, np.zeros(variable.shape, np.float32))
    # As each one's published preprocessing has them, unless the source says otherwise.
    if settings["model_type"] == "vit":
        weights.set_pixel_normalization([0.5] * 3, [0.5] * 3)
    else:
        weights.set_pixel_normalization(IMAGENET_MEAN, IMAGENET_DEVIATION)
    if settings["model_type"] == "videomae" and "backbone/norm/gamma" not in weights.arrays:
        # Without its head it has no last norm.
        weights.arrays["backbone/norm/gamma"] = np.ones(settings["hidden_size"], np.float32)
        weights.arrays["backbone/norm/beta"] = np.zeros(settings["hidden_size"], np.float32)
    return weights


def fit_positions(weights: SourceWeights, variables: Mapping[str, Any]) -> None:
    """Resizes a source's position embeddings to the model's grid of patches, if that differs."""
    if POSITIONS not in weights.arrays or POSITIONS not in variables:
        return
    positions = weights.arrays[POSITIONS]
    *grid, width = positions.shape
    *wanted_grid, wanted_width = variables[POSITIONS].shape
    if grid == wanted_grid or (len(grid), width) != (len(wanted_grid), wanted_width):
        return
    for axis, (old, new) in enumerate(zip(grid, wanted_grid, strict=True)):
        # What OpenCV makes of the identity is its bicubic filter, which is also PyTorch's.
        mixing = cv2.resize(np.eye(old), (old, new), interpolation=cv2.INTER_CUBIC)
        positions = np.moveaxis(np.tensordot(mixing, positions, (1, axis)), 0, axis)
    weights.arrays[POSITIONS] = positions.astype(np.float32)
    before, after = ("x".join(map(str, sizes)) for sizes in (grid, wanted_grid))
    weights.notes.append(f"The positions were resized from {before} patches to {after}.")


def require_whole_backbone(
    weights: SourceWeights, variables: Mapping[str, Any], source: str
) -> None:
    """Refuses weights with which a part of the transformer would stay random."""
    misfits = [
        name
        for name, variable in variables.items()
        if name.startswith("backbone/") and np.shape(weights.arrays.get(name, 0)) != variable.shape
    ]
    if misfits:
        raise InputError(
            f"{source} has nothing that fits {abbreviate(misfits, 3)}. Check that its config.json "
            "and the transformer.* keys belong to these weights, and that the download is whole."
        )


def _prefix(arrays: Mapping[str, Any], source: str, selected: str | None) -> str:
    ending = f"{_PATCHES}.weight"
    prefixes = [name.removesuffix(ending) for name in arrays if name.endswith(ending)]
    chosen = [prefix for prefix in prefixes if (selected or "") in prefix]
    if len(chosen) != 1:
        raise InputError(
            f"{source} has transformers under {abbreviate(map(repr, prefixes))}. Name one after "
            f"the file, as in init.weights={source}{SELECTOR}{prefixes[0].rstrip('.')}"
        )
    return chosen[0]


def _our_name(theirs: str) -> str | None:
    """Returns our name for one of theirs that has no prefix."""
    block = _BLOCK.fullmatch(theirs)
    if block:
        layer, _, variable = _LOOSE_BIASES.get(block["rest"], block["rest"]).rpartition(".")
        if layer not in _OUR_LAYERS:
            return None
        path = f"backbone/block{int(block['index']) + 1}/{_OUR_LAYERS[layer]}"
        return _variable_name(path, variable)
    layer, _, variable = theirs.rpartition(".")
    paths = {_PATCHES: "backbone/patches", "layernorm": "backbone/norm"}
    return _variable_name(paths[layer], variable) if layer in paths else None


def _variable_name(path: str, theirs: str) -> str:
    if path.endswith(("norm", "scale")):
        return f"{path}/{'beta' if theirs == 'bias' else 'gamma'}"
    return f"{path}/{'bias' if theirs == 'bias' else 'kernel'}"


def _split_gates(arrays: dict[str, Any]) -> None:
    """Their SwiGLU computes its gate and its input with one matrix."""
    for name in [name for name in arrays if "/mlp_gate_and_in/" in name]:
        halves = np.array_split(arrays.pop(name), 2, axis=-1)
        for layer, half in zip(("mlp_gate", "mlp_in"), halves, strict=True):
            arrays[name.replace("mlp_gate_and_in", layer)] = half


def _take_tokens(arrays: dict[str, Any], prefix: str, settings: Settings, source: str) -> None:
    """Our class token includes its position, and the other positions have their grid's shape."""
    try:
        grid = native_grid(settings)
        if settings["model_type"] == "videomae":
            arrays[POSITIONS] = sinusoids(grid, settings["hidden_size"])
            return
        (positions,) = np.asarray(arrays.pop(f"{prefix}embeddings.position_embeddings"), np.float32)
        class_token = np.asarray(arrays.pop(f"{prefix}embeddings.cls_token"), np.float32)
        arrays[_CLASS_TOKEN] = class_token.ravel() + positions[0]
        arrays[POSITIONS] = positions[1:].reshape(*grid, positions.shape[-1])
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"The position embeddings of {source} are missing, or do not fit the image_size and "
            "patch_size in its config.json. Check that it belongs to these weights."
        ) from None
