"""Works through all examples of a split in threads, behind a progress bar."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

from tftrain.data.cores import usable_cores
from tftrain.task import Split

T = TypeVar("T")
_CHUNK_SIZE = 16  # Items in one call to a thread, which keeps the pool's overhead small.
_CHUNKS_PER_THREAD = 16  # How many are queued at a time, which bounds the memory.
_MIN_WAITING_THREADS = 16


def threads_for(split: Split, cores: int) -> int:
    """Returns how many threads load a split by default: one a core, or more if they mostly wait."""
    mostly_waits = isinstance(split, Split) and split._mostly_waits
    return max(2 * cores, _MIN_WAITING_THREADS) if mostly_waits else cores


def in_parallel(work: Callable[[int], T], count: int, threads: int, title: str) -> Iterator[T]:
    """Yields `work(0)` to `work(count - 1)` in order, behind a progress bar."""

    def work_on_chunk(first: int) -> list[T]:
        return [work(index) for index in range(first, min(first + _CHUNK_SIZE, count))]

    threads = threads or usable_cores()
    chunk_starts = range(0, count, _CHUNK_SIZE)
    queued = threads * _CHUNKS_PER_THREAD
    bar = tqdm(desc=title, total=count, file=sys.stdout, disable=None, leave=False)
    with bar, ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(chunk_starts), queued):
            for results in pool.map(work_on_chunk, chunk_starts[start : start + queued]):
                bar.update(len(results))
                yield from results
