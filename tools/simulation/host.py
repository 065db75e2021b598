"""A process with simulated GPUs. The stand-ins can only be chosen before TensorFlow is imported."""

import importlib
import multiprocessing
import os
import threading
from collections.abc import Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

from tqdm import tqdm

from simulation import build
from tftrain import runtime


class Host:
    """Runs functions, one after another, in a process that has this many GPUs.

    Args:
        gpus: how many it has.
        output: the file that gets all that it prints.
        environment: further variables, such as TF_CONFIG.
        cache: a folder for what XLA compiles, to share that with other hosts.
    """

    def __init__(
        self,
        gpus: int,
        output: Path,
        environment: Mapping[str, str] = {},
        cache: Path | None = None,
    ) -> None:
        self.output = output
        cache = cache or output.with_suffix(".xla")
        spawn = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(1, spawn, initializer=_prepare, initargs=(output,))
        # One GPU after another, so that the first compiles and the rest find that in the cache.
        compile_once = {
            "TF_NUM_INTEROP_THREADS": "1",
            "TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={cache}",
        }
        variables = build.environment(gpus) | compile_once | dict(environment)
        earlier = set(multiprocessing.active_children())
        with mock.patch.dict(os.environ, variables):
            self._pool.submit(int)  # The process starts with its first job.
        (self._process,) = set(multiprocessing.active_children()) - earlier

    def submit(self, function: str, *arguments: Any) -> Future[Any]:
        """Calls `module:function` there. This process need not import that module."""
        return self._pool.submit(_call, function, *arguments)

    def close(self) -> None:
        """Ends the process, even if it hangs."""
        self._process.kill()
        self._pool.shutdown(cancel_futures=True)


def _prepare(output: Path) -> None:
    with output.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    tqdm.set_lock(threading.RLock())  # Its own is a named semaphore, which a kill would leak.
    runtime.import_tensorflow()


def _call(function: str, *arguments: Any) -> Any:
    module, _, name = function.partition(":")
    return getattr(importlib.import_module(module), name)(*arguments)
