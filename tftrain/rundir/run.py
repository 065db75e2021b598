"""Where things are in a run directory, and its config.json."""

import dataclasses
import importlib.metadata
import platform
import time
from pathlib import Path
from typing import Any

import tftrain
from tftrain.config import Flat, flatten
from tftrain.config.loading import stored_values
from tftrain.config.rules import local_path
from tftrain.errors import InputError
from tftrain.rundir import files

META_FILE = "meta.json"  # In each checkpoint.

_RECORDED_PACKAGES = ("tensorflow", "keras", "numpy", "av")
_MAX_START_POLL_SECONDS = 1


@dataclasses.dataclass(frozen=True)
class StoredRecipe:
    """The shipped recipe that a run began with, before any override.

    For a config that is not a shipped recipe, both fields are empty.
    """

    name: str
    values: Flat


@dataclasses.dataclass(frozen=True)
class RunManifest:
    """The contents of config.json: all that defines a run. The fields' names are stored."""

    config: dict[str, Any]
    classes: list[str]
    steps: int
    splits: dict[str, dict[str, Any]]  # Per split, the number of "examples" and their "digest".
    recipe: StoredRecipe | None = None  # None if the release that began the run did not record it.

    @property
    def values(self) -> Flat:
        """The config by dotted keys, such as "train.steps"."""
        return stored_values(self.config)

    @property
    def task(self) -> str:
        """The name of a built-in task, or `module:attribute` for a user's own."""
        return self.config["task"]


class RunDir:
    """The paths in a run's work directory. Making one touches nothing on disk.

    Args:
        path: the directory, which need not exist.
        flag: the flag or argument that named it, for messages.
    """

    is_copy = False  # Whether it is a temporary copy of a run in a store, and so keeps nothing.

    def __init__(self, path: str | Path, flag: str = "--workdir") -> None:
        if not str(path):
            raise InputError(f"{flag} is missing. Name the run's folder.")
        self._flag = flag
        self.path = local_path(str(path), flag)
        self.config_file = self.path / "config.json"
        self.checkpoints = self.path / "checkpoints"
        self.definition = self.path / "definition"
        self.best = self.path / "best"
        self.train = self.path / "train"
        self.eval = self.path / "eval"
        self.log = self.path / "log.txt"

    def __str__(self) -> str:
        """Names the run in messages."""
        return str(self.path)

    def name_of(self, path: Path) -> str:
        """Returns the path of one of the run's files or folders from the run's own."""
        return path.relative_to(self.path).as_posix()

    def at_hand(self, folder: Path) -> Path:
        """Returns a checkpoint's folder or the definition, once its files can be read."""
        return folder

    def exists(self) -> bool:
        """Whether a trainer has started a run here."""
        return self.config_file.is_file()

    def eval_folders(self) -> list[Path]:
        """Returns those of eval/ and the eval-NAME/ folders that exist."""
        return [path for path in (self.eval, *self.path.glob("eval-*")) if path.is_dir()]

    def best_folder(self, eval_folder: Path) -> Path:
        """Returns the best/ of a folder of records. Each eval-NAME/ has its own."""
        return self.best if eval_folder == self.eval else eval_folder / "best"

    def checkpoint_folder(self, step: int) -> Path:
        """Returns where a step's checkpoint is, or would be."""
        return self.checkpoints / f"{step:08d}"

    def saved_steps(self) -> list[int]:
        """Returns the saved steps in order, whether their checkpoints are intact or not."""
        paths = self.checkpoints.glob("*")
        return sorted(int(path.name) for path in paths if path.name.isdecimal())

    def wait_for_start(self, poll_seconds: float, timeout_seconds: float) -> bool:
        """Waits for a trainer to make the run, and says if one did. A timeout of 0 is none."""
        started = time.monotonic()
        while not self.exists():
            if 0 < timeout_seconds <= time.monotonic() - started:
                return False
            time.sleep(min(poll_seconds, _MAX_START_POLL_SECONDS))
        return True

    def check_writable(self) -> None:
        """Refuses a directory that can be neither written nor made."""
        files.check_writable(self.path, self._flag)

    def read(self) -> RunManifest:
        """Reads config.json, or raises `InputError` if it is missing or damaged."""
        if not self.exists():
            raise InputError(f"{self.path} holds no run: it has no config.json. Check the path.")
        try:
            fields = files.read_versioned(self.config_file)
            recipe = fields.get("recipe")
            return RunManifest(
                config=fields["config"],
                classes=fields["classes"],
                steps=fields["steps"],
                splits=fields["splits"],
                recipe=StoredRecipe(recipe["name"], flatten(recipe["values"])) if recipe else None,
            )
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{self.config_file} is damaged or not from tftrain ({error}). "
                "Restore it, or choose another folder."
            ) from None

    def write(self, manifest: RunManifest) -> None:
        """Replaces config.json, which also notes the versions of the software."""
        fields = dataclasses.asdict(manifest) | {"versions": installed_versions()}
        with files.writing(self.config_file):
            files.write_versioned(self.config_file, fields)


def installed_versions() -> dict[str, str]:
    """Returns the versions of tftrain, of Python and of the packages that bear on a run."""
    versions = {"tftrain": tftrain.__version__, "python": platform.python_version()}
    for name in _RECORDED_PACKAGES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            versions[name] = "unknown"  # Installed under another name, such as tf-nightly.
    return versions
