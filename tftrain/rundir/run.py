"""Where things are in a run directory, and its config.json."""

import dataclasses
import importlib.metadata
import platform
import time
from pathlib import Path
from typing import Any

import tftrain
from tftrain.config import Flat, flatten
from tftrain.config.rules import local_path
from tftrain.errors import InputError
from tftrain.rundir import files


@dataclasses.dataclass(frozen=True)
class StoredRecipe:
    """The shipped recipe that a run began with, before any override. Another has no name."""

    name: str
    values: Flat


@dataclasses.dataclass(frozen=True)
class RunManifest:
    """The contents of config.json: all that defines a run."""

    config: dict[str, Any]
    classes: list[str]
    steps: int
    splits: dict[str, dict[str, Any]]  # Per split, the number of "examples" and their "digest".
    recipe: StoredRecipe | None = None  # None if the release that began the run did not record it.

    @property
    def values(self) -> Flat:
        return flatten(self.config)

    @property
    def task(self) -> str:
        return self.config["task"]


class RunDir:
    """Making one touches nothing on disk."""

    def __init__(self, path: str | Path, what: str = "--workdir") -> None:
        if not str(path):
            raise InputError(f"{what} is missing. Name the run's folder.")
        self._what = what
        self.path = local_path(str(path), what)
        self.config_file = self.path / "config.json"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.path / "best"
        self.train = self.path / "train"
        self.eval = self.path / "eval"
        self.log = self.path / "log.txt"

    def exists(self) -> bool:
        return self.config_file.is_file()

    def eval_folders(self) -> list[Path]:
        return [path for path in (self.eval, *self.path.glob("eval-*")) if path.is_dir()]

    def wait_for_start(self, poll_seconds: float, timeout_seconds: float) -> bool:
        """Returns whether a trainer made the run in time. A timeout of 0 is none."""
        started = time.monotonic()
        while not self.exists():
            if 0 < timeout_seconds <= time.monotonic() - started:
                return False
            time.sleep(min(poll_seconds, 1))
        return True

    def check_writable(self) -> None:
        files.check_writable(self.path, self._what)

    def read(self) -> RunManifest:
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

    def write(self, description: RunManifest) -> None:
        versions = {"tftrain": tftrain.__version__, "python": platform.python_version()}
        for name in ("tensorflow", "keras", "numpy", "av"):
            try:
                versions[name] = importlib.metadata.version(name)
            except importlib.metadata.PackageNotFoundError:
                versions[name] = "unknown"  # Installed under another name, such as tf-nightly.
        with files.writing(self.config_file):
            fields = dataclasses.asdict(description) | {"versions": versions}
            files.write_versioned(self.config_file, fields)
