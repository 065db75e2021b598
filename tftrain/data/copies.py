"""Finds the files that are both trained on and evaluated on, which make a score too high."""

import hashlib
from collections.abc import Callable, Hashable
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels.splits import LabelledSplit
from tftrain.data.parallel import in_parallel
from tftrain.data.store_paths import StorePath, exists
from tftrain.errors import abbreviate
from tftrain.task import Split

_HEAD_BYTES = 2**16
_NAMED = 5


def warn_of_copies(train: Split, evaluation: Split, threads: int, *, by_content: bool) -> None:
    """Warns of evaluated files that are also trained on: by their paths, and by their bytes."""
    evaluated = _files(evaluation)
    if not evaluated:
        return
    trained = _files(train)
    shared = [path for path in evaluated if path in trained and exists(path)]
    if shared and _has_stretches(evaluation):
        log.warning(
            f"{len(shared):,} of the {len(evaluated):,} evaluated recordings have stretches that "
            f"are trained on, so new ones may score lower: {abbreviate(shared, _NAMED)}."
        )
    elif shared:
        log.warning(
            f"{len(shared):,} of the {len(evaluated):,} evaluated files are also trained on, so "
            f"the score will be too high: {abbreviate(shared, _NAMED)}."
        )
    if not by_content:
        return
    originals = _find_copies(
        [path for path in evaluated if path not in trained], [*trained], threads
    )
    if originals:
        pairs = (f"{copy} = {original}" for copy, original in originals.items())
        log.warning(
            f"{len(originals):,} of the {len(evaluated):,} evaluated files are byte-identical to "
            f"training files, so the score will be too high: {abbreviate(pairs, _NAMED)}."
        )


def _has_stretches(split: Split) -> bool:
    return isinstance(split, LabelledSplit) and split.listing.items[0].stretch is not None


def _files(split: Split) -> dict[Path, None]:
    """Returns the split's files as a set that keeps their order."""
    paths = (split.file_of(index) for index in range(len(split)))
    return dict.fromkeys(path if isinstance(path, Path) else Path(path) for path in paths if path)


def _find_copies(evaluated: list[Path], trained: list[Path], threads: int) -> dict[Path, Path]:
    """Returns a training file for each evaluated one that has the same bytes.

    Each test is dearer than the last, and is put only to the files that passed that one.
    """
    originals: dict[Path, Path] = {}
    is_in_store = all(isinstance(path, StorePath) for path in (*evaluated[:1], *trained[:1]))
    for fingerprint in (_size, _version) if is_in_store else (_size, _head_digest, _whole_digest):
        eval_prints = _fingerprints(fingerprint, evaluated, threads)
        train_prints = _fingerprints(fingerprint, trained, threads)
        trained_with = {value: path for path, value in train_prints.items()}
        wanted = set(eval_prints.values())
        originals = {
            path: trained_with[value]
            for path, value in eval_prints.items()
            if value in trained_with
        }
        evaluated = list(originals)
        trained = [path for path, value in train_prints.items() if value in wanted]
    return originals


def _fingerprints(
    fingerprint: Callable[[Path], Hashable], paths: list[Path], threads: int
) -> dict[Path, Hashable]:
    """Leaves out empty and unreadable files, which reading them as examples reports."""

    def attempt(row: int) -> Hashable:
        try:
            return fingerprint(paths[row])
        except (OSError, ValueError):
            return None

    values = in_parallel(attempt, len(paths), threads, "Comparing")
    return {path: value for path, value in zip(paths, values, strict=True) if value}


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0


def _version(path: Path) -> str:
    """S3's version of an object is a hash of its bytes, unless a managed key encrypts it."""
    assert isinstance(path, StorePath)
    return path.stat().version


def _head_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_HEAD_BYTES)).digest()


def _whole_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
