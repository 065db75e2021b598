"""Fetches weights named as hf://owner/name[@revision][/file] from the Hugging Face Hub."""

import contextlib
import dataclasses
import json
import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import errors

from tftrain.console import log
from tftrain.errors import InputError

SCHEME = "hf://"
SETTINGS_FILES = ("config.json", "preprocessor_config.json")
INDEX_SUFFIX = ".index.json"  # After the name of weights that are in several files.

_WHOLE_FILES = ("model.safetensors", "pytorch_model.bin", "model.weights.h5")
WEIGHT_FILES = (  # By preference.
    "model.safetensors",
    f"model.safetensors{INDEX_SUFFIX}",
    "pytorch_model.bin",
    f"pytorch_model.bin{INDEX_SUFFIX}",
    "model.weights.h5",
)
# As in the hub's own addresses, any other revision writes its slashes as %2F.
_ADDRESS = re.compile(
    SCHEME
    + r"""
    (?P<repository> [\w.-]+/[\w.-]+ )
    (?: @ (?P<revision> refs/pr/\d+ | refs/convert/[\w.-]+ | [\w.%-]+ ) )?
    (?: / (?P<file> .+ ) )?
    """,
    re.VERBOSE,
)


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """A source of weights on this machine, and the files that may say how to use them."""

    weights: Path
    settings: list[Path]  # By preference.


def download(source: str) -> ModelFiles:
    """Returns the weights file and the model's settings, in the hub's cache.

    Raises:
        InputError: if `source` is malformed, or the file is neither cached nor to be fetched.
    """
    address = _ADDRESS.fullmatch(source.rstrip("/"))
    if not address:
        raise InputError(f"{source} should look like hf://timm/resnet18.a1_in1k.")
    revision = address["revision"] and urllib.parse.unquote(address["revision"])
    names = [address["file"]] if address["file"] else WEIGHT_FILES
    try:
        with _without_retry_notices():
            files = _Repository(address["repository"], revision).fetch_model(names)
    except InputError:
        raise
    except Exception as error:  # The client lets through the errors of its own libraries.
        raise InputError(
            f"Cannot fetch {source}: {_reason_of(error)} Check the name and the network."
        ) from None
    if files is None:
        wanted = address["file"] or " or ".join(_WHOLE_FILES)
        raise InputError(
            f"Cannot fetch {wanted} of {source}. Check the name and the network, "
            "or download the file and give its path."
        )
    return files


def parts_named_in(weights: Path) -> list[str]:
    """Returns the names of the files beside an index of sharded weights. Any other file has none.

    Raises:
        InputError: if the index is damaged.
    """
    if not weights.name.endswith(INDEX_SUFFIX):
        return []
    try:
        names = sorted(set(json.loads(weights.read_bytes())["weight_map"].values()))
        if not names or any(PurePosixPath(name).name != name for name in names):
            raise ValueError("it must name files in its own folder")
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{weights} is no index of weights ({error}). Fetch it again.") from None
    return names


class _Repository:
    """Fetches a model's files. Once the hub has not answered, it only looks in the cache."""

    def __init__(self, name: str, revision: str | None) -> None:
        self._name = name
        self._revision = revision
        self._is_away = False

    def fetch_model(self, names: Sequence[str]) -> ModelFiles | None:
        """Fetches the first of the named files that exists, and whichever settings there are."""
        for name in names:
            try:
                weights = self._fetch(name)
            except errors.EntryNotFoundError:
                continue
            for part in parts_named_in(weights):
                self._fetch(str(PurePosixPath(name).with_name(part)))
            return ModelFiles(weights, self._fetch_settings(name))
        return None

    def _fetch_settings(self, weights_name: str) -> list[Path]:
        """Fetches the settings in the weights' own folder, and then those in each above it."""
        folders = PurePosixPath(weights_name).parents
        paths = []
        for name in [str(folder / file) for folder in folders for file in SETTINGS_FILES]:
            if self._is_known_to_lack(name):
                continue
            try:
                paths.append(self._fetch(name))
            except (errors.EntryNotFoundError, errors.HfHubHTTPError) as error:
                if not self._is_known_to_lack(name) and not _is_not_found(error):
                    log.warning(
                        f"Cannot tell whether {self._name} has a {name}. If it does, the pixels' "
                        "mean and deviation in it are not used. Check the network."
                    )
        return paths

    def _is_known_to_lack(self, name: str) -> bool:
        """For use offline, the cache notes a file that the hub lacks."""
        note = huggingface_hub.try_to_load_from_cache(self._name, name, revision=self._revision)
        return note is not None and not isinstance(note, str)

    def _fetch(self, name: str) -> Path:
        try:
            path = huggingface_hub.hf_hub_download(
                self._name, name, revision=self._revision, local_files_only=self._is_away
            )
        except errors.LocalEntryNotFoundError as error:
            self._is_away |= not isinstance(error.__cause__, errors.HfHubHTTPError)
            raise
        return Path(path)


@contextlib.contextmanager
def _without_retry_notices() -> Iterator[None]:
    """The client logs two lines for each retry, which would bury our one message."""
    verbosity = huggingface_hub.logging.get_verbosity()
    huggingface_hub.logging.set_verbosity_error()
    try:
        yield
    finally:
        huggingface_hub.logging.set_verbosity(verbosity)


def _is_not_found(error: Exception) -> bool:
    """The client takes a mirror's 404, which lacks the hub's headers, for a failed network."""
    answer = error if isinstance(error, errors.HfHubHTTPError) else error.__cause__
    return isinstance(answer, errors.HfHubHTTPError) and answer.response.status_code == 404


def _reason_of(error: Exception) -> str:
    """Returns one sentence. A timeout may have no text."""
    first_line = str(error).strip().partition("\n")[0]
    return (first_line or type(error).__name__).rstrip(".") + "."
