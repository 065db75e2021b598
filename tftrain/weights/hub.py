"""Fetches weights named as hf://owner/name[@revision][/file]."""

import contextlib
import re
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from tftrain.errors import InputError

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model.weights.h5")
SETTINGS_FILES = ("config.json", "preprocessor_config.json")


def download(source: str) -> Path:
    """Returns the weights file, in the hub's cache, with the model's settings beside it."""
    parts = re.fullmatch(r"hf://([\w.-]+/[\w.-]+)(?:@([\w.-]+))?(?:/(.+))?", source.rstrip("/"))
    if not parts:
        raise InputError(f"{source} should look like hf://timm/resnet18.a1_in1k.")

    def fetch(name: str) -> Path | None:
        with contextlib.suppress(errors.EntryNotFoundError):
            return Path(huggingface_hub.hf_hub_download(parts[1], name, revision=parts[2]))
        return None

    names = [parts[3]] if parts[3] else _WEIGHT_FILES
    try:
        path = next(filter(None, map(fetch, names)), None)
        for name in SETTINGS_FILES if path else ():
            with contextlib.suppress(errors.HfHubHTTPError):
                fetch(name)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"Cannot fetch {source}: {reason} Check the name and the network."
        ) from None
    if path is None:
        raise InputError(
            f"Cannot fetch {' or '.join(names)} of {source}. Check the name and the network, "
            "or download the file and give its path."
        )
    return path
