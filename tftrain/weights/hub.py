"""Fetches weights named as hf://owner/name[@revision][/file] from the Hugging Face Hub."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from tftrain.errors import InputError

SCHEME = "hf://"
SETTINGS_FILES = ("config.json", "preprocessor_config.json")

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model.weights.h5")  # By preference.
_ADDRESS = re.compile(
    SCHEME + r"(?P<repository>[\w.-]+/[\w.-]+)(?:@(?P<revision>[\w.-]+))?(?:/(?P<file>.+))?"
)


def download(source: str) -> Path:
    """Returns the weights file, in the hub's cache, with the model's settings beside it.

    Raises:
        InputError: if `source` is malformed, or the file is neither cached nor to be fetched.
    """
    address = _ADDRESS.fullmatch(source.rstrip("/"))
    if not address:
        raise InputError(f"{source} should look like hf://timm/resnet18.a1_in1k.")
    names = [address["file"]] if address["file"] else _WEIGHT_FILES
    try:
        path = _fetch_model(address["repository"], address["revision"], names)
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


def _fetch_model(repository: str, revision: str | None, names: Sequence[str]) -> Path | None:
    """Fetches the first of the named files that exists, and then whichever settings there are."""
    for name in names:
        path = _fetch(repository, revision, name)
        if path is None:
            continue
        for settings_name in SETTINGS_FILES:
            with contextlib.suppress(errors.HfHubHTTPError):
                _fetch(repository, revision, settings_name)
        return path
    return None


def _fetch(repository: str, revision: str | None, name: str) -> Path | None:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, name, revision=revision))
    except errors.EntryNotFoundError:
        return None
