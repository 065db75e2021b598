"""Threads for work that may never return. Unlike a ThreadPoolExecutor's, they let Python exit."""

import atexit
import contextlib
import os
import queue
import threading
from collections.abc import Callable
from concurrent import futures
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")
_Inbox = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]]

_EXIT_SECONDS = 3

_idle: list[_Inbox] = []
_unfinished: set[Future[Any]] = set()


def submit(work: Callable[[], T]) -> Future[T]:
    """Starts `work` at once, on an idle thread or else on a new one."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = _Inbox()
        threading.Thread(target=_serve, args=(inbox,), name="loader", daemon=True).start()
    result: Future[T] = Future()
    _unfinished.add(result)
    result.add_done_callback(_unfinished.discard)
    inbox.put((work, result))
    return result


def _serve(inbox: _Inbox) -> None:
    while True:
        _run(*inbox.get())  # In a function, so that an idle thread holds on to no batch.
        _idle.append(inbox)


def _run(work: Callable[[], T], result: Future[T]) -> None:
    try:
        result.set_result(work())
    except BaseException as error:
        result.set_exception(error)


def _wait_briefly() -> None:
    """A decoder that returns into an interpreter that is shutting down can crash it."""
    with contextlib.suppress(KeyboardInterrupt):
        futures.wait(_unfinished.copy(), _EXIT_SECONDS)


atexit.register(_wait_briefly)
os.register_at_fork(after_in_child=_idle.clear)  # A fork has none of the threads.
