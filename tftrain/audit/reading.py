"""Reads every example of some splits, in parallel, and warns of what it finds."""

import collections
import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from tftrain.console import log
from tftrain.errors import UnreadableError, abbreviate
from tftrain.task import Split

T = TypeVar("T")

_CHUNK = 16
_MOST_LINES = 50  # Of the table of classes.


def in_parallel(work: Callable[[int], T], count: int, threads: int, title: str) -> Iterator[T]:
    """Yields in order, behind a progress bar. Only a few chunks wait at a time."""
    threads = threads or os.cpu_count() or 1
    bar = tqdm(desc=title, total=count, file=sys.stdout, disable=None, leave=False)
    with bar, ThreadPoolExecutor(threads) as pool:
        for start in range(0, count, stride := 16 * threads * _CHUNK):
            firsts = range(start, min(start + stride, count), _CHUNK)
            for chunk in pool.map(lambda n: [*map(work, range(n, min(n + _CHUNK, count)))], firsts):
                bar.update(len(chunk))
                yield from chunk


def read_all(name: str, split: Split, threads: int) -> int:
    """Returns the number of unreadable examples."""

    def inspect(index: int) -> tuple[bool, Sequence[str]]:
        try:
            return False, split.inspect(index)
        except UnreadableError as error:
            return True, [f"unreadable: {error}"]
        except OSError as error:
            return True, [f"unreadable: {split.name(index)}: {error}"]

    unreadable = 0
    for failed, remarks in in_parallel(inspect, len(split), threads, f"Reading {name}"):
        unreadable += failed
        for remark in remarks:
            log.warning("%s, %s", name, remark)
    return unreadable


def count_classes(splits: Mapping[str, Split], classes: Sequence[str]) -> None:
    counts = {}
    for name, split in splits.items():
        seen = collections.Counter(
            n for index in range(len(split)) for n in split.classes_of(index)
        )
        if seen:
            counts[name] = np.array([seen[number] for number in range(len(classes))])
    if not counts or not classes:
        return
    # Of many classes, the rarest are the ones to look at.
    shown = np.sort(np.argsort(next(iter(counts.values())), kind="stable")[:_MOST_LINES])
    title = "class" if len(shown) == len(classes) else f"the rarest of {len(classes):,} classes"
    lines = ["".join(f"{name:>10}" for name in counts) + f"  {title}"]
    lines += ["".join(f"{x[n]:10,}" for x in counts.values()) + f"  {classes[n]}" for n in shown]
    log.info("\n".join(lines))
    for name, own in counts.items():
        if absent := [classes[number] for number in np.flatnonzero(own == 0).tolist()]:
            log.warning(f"The {name} split has no example of {abbreviate(absent, 20)}.")


def find_copies(train: Split, evaluation: Split, threads: int) -> None:
    """Only files whose size occurs on both sides are hashed."""
    sizes = [_sizes(split) for split in (train, evaluation)]
    common = set(sizes[0].values()) & set(sizes[1].values()) - {0}
    paths = sorted({path for own in sizes for path, size in own.items() if size in common})
    found = in_parallel(lambda number: _digest(paths[number]), len(paths), threads, "Comparing")
    digests = dict(zip(paths, found, strict=True))
    trained_on = {digests[path]: path for path in sizes[0] if digests.get(path)}
    for path in sizes[1]:
        if twin := trained_on.get(digests.get(path, b"")):
            what = "is" if twin == path else f"is byte-identical to {twin}, which is"
            log.warning(f"{path} is evaluated on, but {what} trained on.")


def _sizes(split: Split) -> dict[Path, int]:
    paths = dict.fromkeys(filter(None, map(split.file_of, range(len(split)))))
    return {path: path.stat().st_size for path in paths if os.path.isfile(path)}  # noqa: PTH113


def _digest(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return b""  # Reading it as an example reports that.
