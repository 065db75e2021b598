"""Reads every example of some splits, in parallel, and warns of what it finds."""

import collections
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from tftrain.console import log
from tftrain.errors import UnreadableError, abbreviate
from tftrain.task import Split

T = TypeVar("T")

_CHUNK_SIZE = 16  # Items in one call to a thread, which keeps the pool's overhead small.
_CHUNKS_PER_THREAD = 16  # How many are queued at a time, which bounds the memory.
_MAX_CLASSES_SHOWN = 50


class _Inspection(NamedTuple):
    is_unreadable: bool
    warnings: Sequence[str]


def in_parallel(work: Callable[[int], T], count: int, threads: int, title: str) -> Iterator[T]:
    """Yields `work(0)` to `work(count - 1)` in order, behind a progress bar."""

    def work_on_chunk(first: int) -> list[T]:
        return [work(index) for index in range(first, min(first + _CHUNK_SIZE, count))]

    threads = threads or os.cpu_count() or 1
    chunk_starts = range(0, count, _CHUNK_SIZE)
    queued = threads * _CHUNKS_PER_THREAD
    bar = tqdm(desc=title, total=count, file=sys.stdout, disable=None, leave=False)
    with bar, ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(chunk_starts), queued):
            for results in pool.map(work_on_chunk, chunk_starts[start : start + queued]):
                bar.update(len(results))
                yield from results


def read_all(name: str, split: Split, threads: int) -> int:
    """Inspects every example, logs the warnings, and returns the number of unreadable ones."""

    def inspect(index: int) -> _Inspection:
        try:
            return _Inspection(is_unreadable=False, warnings=split.inspect(index))
        except UnreadableError as error:
            reason = str(error)
        except OSError as error:
            reason = f"{split.name(index)}: {error}"
        return _Inspection(is_unreadable=True, warnings=[f"unreadable: {reason}"])

    unreadable = 0
    for inspection in in_parallel(inspect, len(split), threads, f"Reading {name}"):
        unreadable += inspection.is_unreadable
        for warning in inspection.warnings:
            log.warning("%s, %s", name, warning)
    return unreadable


def count_classes(splits: Mapping[str, Split], classes: Sequence[str]) -> None:
    """Logs how often each class occurs in each split, and warns of those that are absent."""
    counts = {}
    for name, split in splits.items():
        occurrences: collections.Counter[int] = collections.Counter()
        for index in range(len(split)):
            occurrences.update(split.classes_of(index))
        if occurrences:
            counts[name] = [occurrences[number] for number in range(len(classes))]
    if not counts or not classes:
        return
    log.info(_class_table(counts, classes))
    for name, per_class in counts.items():
        absent = [label for label, count in zip(classes, per_class, strict=True) if not count]
        if absent:
            log.warning(f"The {name} split has no example of {abbreviate(absent, 20)}.")


def find_copies(train: Split, evaluation: Split, threads: int) -> None:
    """Warns of each evaluated file whose bytes are also trained on."""
    train_sizes = _file_sizes(train)
    eval_sizes = _file_sizes(evaluation)
    # Only a file whose size occurs on both sides can have a copy, so the rest are not read.
    shared_sizes = (set(train_sizes.values()) & set(eval_sizes.values())) - {0}
    suspects = [path for path, size in (train_sizes | eval_sizes).items() if size in shared_sizes]
    hashed = in_parallel(lambda row: _digest(suspects[row]), len(suspects), threads, "Comparing")
    digests = dict(zip(suspects, hashed, strict=True))
    trained_on = {digests[path]: path for path in train_sizes if digests.get(path)}
    for path in eval_sizes:
        copy = trained_on.get(digests.get(path))
        if copy == path:
            log.warning(f"{path} is evaluated on, but is trained on.")
        elif copy:
            log.warning(
                f"{path} is evaluated on, but is byte-identical to {copy}, which is trained on."
            )


def _class_table(counts: Mapping[str, list[int]], classes: Sequence[str]) -> str:
    """Returns a column of counts per split. Of many classes it shows the first split's rarest."""
    first_split = next(iter(counts.values()))
    rarest = np.argsort(first_split, kind="stable")[:_MAX_CLASSES_SHOWN]
    title = "class" if len(rarest) == len(classes) else f"the rarest of {len(classes):,} classes"
    lines = ["".join(f"{name:>10}" for name in counts) + f"  {title}"]
    for number in sorted(rarest):
        cells = "".join(f"{per_class[number]:10,}" for per_class in counts.values())
        lines.append(f"{cells}  {classes[number]}")
    return "\n".join(lines)


def _file_sizes(split: Split) -> dict[Path, int]:
    paths = dict.fromkeys(split.file_of(index) for index in range(len(split)))
    # Unlike Path.is_file, this raises no error for a path that is too long or is forbidden.
    files = [path for path in paths if path and os.path.isfile(path)]  # noqa: PTH113
    return {path: path.stat().st_size for path in files}


def _digest(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None  # Reading it as an example reports that.
