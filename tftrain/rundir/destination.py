"""Where a command writes outside its run: whole or not at all, and never over a user's file."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ml_collections import ConfigDict

from tftrain.config import flatten
from tftrain.config.task_spec import keys_of
from tftrain.errors import InputError, RunError, abbreviate
from tftrain.rundir import files, forms


class Destination:
    """The file or folder that a flag names for a command's output.

    Make it before the slow work, since it refuses a place that cannot be written. Then write to
    the path that `writing` yields, in place of the real one:

        destination = Destination(
            FLAGS.output, "--output", is_folder=False, overwrite=FLAGS.overwrite,
            inputs=inputs_of(config, run.path),
        )
        with destination.writing() as draft:
            draft.write_text(...)

    Args:
        text: The flag's value.
        flag: The flag's name, for messages.
        is_folder: Whether the output is a folder of files. The folder's other files stay.
        overwrite: Whether a file that tftrain did not write may be replaced.
        inputs: The files and folders that the command reads. They are never replaced.
        has_any_form: Whether `forms` may not know this output, as with a user's task. A file of
            the same form as the draft then counts as an earlier output.
    """

    def __init__(
        self,
        text: str,
        flag: str,
        *,
        is_folder: bool,
        overwrite: bool,
        inputs: Iterable[Path] = (),
        has_any_form: bool = False,
    ) -> None:
        self.path = files.output_path(text, flag, is_folder=is_folder)
        self._flag = flag
        self._is_folder = is_folder
        self._overwrite = overwrite
        self._inputs = {path.resolve() for path in inputs}
        # The names in a folder are the task's choice, so a match in form is hardly a coincidence.
        self._has_any_form = has_any_form or is_folder
        # A link in a folder of inputs leads to inputs, wherever they really lie.
        as_typed = Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100
        self._is_among_inputs = any(folder.resolve() in self._inputs for folder in as_typed.parents)
        if not is_folder and self.path.exists() and self.path in self._inputs:
            raise self._input_error([self.path])

    def check_replaceable(self, path: Path | None = None) -> None:
        """Refuses now a file or SavedModel, by default the output, that `writing` would refuse.

        That spares the slow work. It suits only outputs whose form `forms.is_our_output` knows.
        """
        self._check({path or self.path: None})

    @contextlib.contextmanager
    def writing(self, *errors: type[Exception]) -> Iterator[Path]:
        """Yields a draft's path, and then moves all that was written there into place.

        A draft of a folder exists, and is empty. A draft of a file may get others beside it.
        `errors` are further exceptions that mean a failed write.
        """
        folder = self.path if self._is_folder else self.path.parent
        with self._scratch_in(folder, errors) as scratch:
            with files.without_wildcards(scratch) as plain:
                yield plain if self._is_folder else plain / self.path.name
            drafts = {folder / path.relative_to(scratch): path for path in _flush_files(scratch)}
            self._check(drafts)
            for target, draft in drafts.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(target)

    @contextlib.contextmanager
    def replacing_folder(self, *errors: type[Exception]) -> Iterator[Path]:
        """Yields the path for a folder that then takes the place of the whole output folder."""
        with self._scratch_in(self.path.parent, errors) as scratch:
            with files.without_wildcards(scratch) as plain:
                yield plain / "draft"
            _flush_files(scratch)
            earlier = scratch / "earlier"
            try:
                if self.path.exists():
                    self.path.rename(earlier)  # No folder can be renamed over a full one.
                (scratch / "draft").rename(self.path)
            finally:
                if earlier.exists() and not self.path.exists():
                    earlier.rename(self.path)

    @contextlib.contextmanager
    def _scratch_in(self, folder: Path, errors: tuple[type[Exception], ...]) -> Iterator[Path]:
        """Yields a folder on the output's own disk, so that a draft moves by being renamed."""
        failures: tuple[type[Exception], ...] = (OSError, *errors)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as scratch:
                yield Path(scratch)
        except failures as error:
            raise RunError(
                f"Could not write {self.path}: {files.reason_of(error)}. What was there is "
                f"unchanged. Free some space, or change {self._flag}."
            ) from error

    def _check(self, drafts: Mapping[Path, Path | None]) -> None:
        """Raises unless every target may be replaced. Each has its draft, if that is written."""
        existing = [target for target in drafts if target.exists()]
        foreign = [target for target in existing if not self._is_ours(target, drafts[target])]
        inputs = [target for target in existing if self._holds_an_input(target)]
        # An earlier output may lie in a folder of inputs without being one.
        inputs += [target for target in foreign if self._lies_among_inputs(target)]
        if inputs:
            raise self._input_error(list(dict.fromkeys(inputs)))
        if foreign and not self._overwrite:
            raise InputError(
                f"{self._flag} would replace what tftrain did not write: {abbreviate(foreign, 3)}. "
                "Name another place, or pass --overwrite."
            )

    def _is_ours(self, existing: Path, draft: Path | None) -> bool:
        if forms.is_our_output(existing):
            return True
        return self._has_any_form and draft is not None and forms.has_same_form(existing, draft)

    def _holds_an_input(self, path: Path) -> bool:
        path = path.resolve()
        return any(source.is_relative_to(path) for source in self._inputs)

    def _lies_among_inputs(self, path: Path) -> bool:
        return self._is_among_inputs or not self._inputs.isdisjoint(path.resolve().parents)

    def _input_error(self, paths: list[Path]) -> InputError:
        return InputError(
            f"{self._flag} would replace the run's own input or results: {abbreviate(paths, 3)}. "
            "Name another place."
        )


def _flush_files(folder: Path) -> list[Path]:
    """Returns the files below a folder, once they are on the disk. A full one may show only now."""
    paths = [path for path in sorted(folder.rglob("*")) if not path.is_dir()]
    for path in paths:
        files.sync(path)
    return paths


def inputs_of(config: ConfigDict, workdir: Path | None = None) -> list[Path]:
    """Returns the files and folders that a config names, and those that make up its run."""
    values = flatten(config)
    root = Path(values["data.root"])
    keys = keys_of(config.task).values()
    paths = [root / values[key.name] for key in keys if key.is_path and values[key.name]]
    if values["data.root"]:
        paths.append(root)
        paths += [child for child in root.glob("*") if child.is_symlink()]
    if values["init.weights"]:
        weights = values["init.weights"]
        paths += [Path(weights), Path(weights.rpartition("#")[0] or weights)]  # FILE#PREFIX.
    if workdir:
        paths += [workdir / name for name in ("config.json", "log.txt", "checkpoints", "best")]
        paths += workdir.glob("*/metrics.jsonl")
    return paths
