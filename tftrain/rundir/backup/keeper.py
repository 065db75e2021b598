"""Keeps a run's backup up to date from a thread, so that the run never waits for the store."""

import contextlib
import threading
from collections.abc import Iterator

from tftrain.console import log
from tftrain.errors import InputError, RunError
from tftrain.rundir.backup import identity
from tftrain.rundir.backup.remote import RemoteRun
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir

_POLL_SECONDS = 0.25
_RETRY_SECONDS = (1, 30)  # The first pause after a failure, and the longest.
_SLOW_SECONDS = 30
_QUIET_WAIT_SECONDS = 2


@contextlib.contextmanager
def keeping_backup(run: RunDir, url: str, *, only_news: bool = False) -> Iterator[None]:
    """Copies the run to a URL whenever it gains a checkpoint or a score, and as the block ends.

    Args:
        run: The work directory. Nothing is done unless a trainer has begun its backup.
        url: As `checkpoint.backup`, and so empty for none.
        only_news: Whether to leave the store alone unless the run changes within the block.
    """
    if not url or run.is_copy or not identity.local_id(run):
        yield
        return
    keeper = _Keeper(run, RemoteRun(url), only_news=only_news)
    try:
        try:
            yield
        except Exception:  # Unlike an interrupt, an error leaves time for what has been saved.
            keeper.finish()
            raise
        keeper.finish()
    except KeyboardInterrupt:
        keeper.abandon()
        raise


class _Keeper:
    """The thread. A failure of the store is reported once, and never ends the run."""

    def __init__(self, run: RunDir, remote: RemoteRun, *, only_news: bool) -> None:
        from tftrain.rundir.backup.mirror import Mirror  # It imports TensorFlow.

        self._run = run
        self._url = remote.url
        self._mirror = Mirror(run, remote)
        self._only_news = only_news
        self._first_state = self._state()
        self._copied_state = self._first_state if only_news else None
        self._stored_step = 0
        self._failure = ""
        self._has_reported_slowness = False
        self._should_end = threading.Event()
        self._wants_last_copy = True
        self._thread = threading.Thread(target=self._keep, name="backup", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """Waits for a last copy, and says what the backup then holds."""
        self._should_end.set()
        self._thread.join(_QUIET_WAIT_SECONDS)
        if self._thread.is_alive():
            log.info(f"Waiting for the backup at {self._url}.")
        self._thread.join()
        if self._failure:
            self._report_incomplete(self._failure)
        elif self._stored_step:
            log.info(f"The backup at {self._url} holds step {self._stored_step}.")

    def abandon(self) -> None:
        """Has the thread end after the copy that is under way, and does not wait for that."""
        self._wants_last_copy = False
        self._should_end.set()
        if self._state() != self._copied_state:
            self._report_incomplete("The last copy was interrupted.")

    def _keep(self) -> None:
        first_pause, longest_pause = _RETRY_SECONDS
        pause = 0.0
        while not self._should_end.wait(pause):
            if self._state() != self._copied_state:
                self._copy()
            doubled = min(max(2 * pause, first_pause), longest_pause)
            pause = doubled if self._failure else _POLL_SECONDS
        is_untouched = self._only_news and self._state() == self._first_state
        if self._wants_last_copy and not is_untouched:
            self._copy()

    def _copy(self) -> None:
        state = self._state()
        alarm = threading.Timer(_SLOW_SECONDS, self._report_slowness)
        alarm.start()
        try:
            self._stored_step = self._mirror.update()
        except Exception as error:  # Whatever it is, the run goes on, and the user must hear of it.
            is_explained = isinstance(error, InputError | RunError)
            self._report_failure(str(error) if is_explained else f"The copy failed: {error!r}.")
            return
        finally:
            alarm.cancel()
        self._copied_state = state
        if self._failure:
            log.info(f"The backup at {self._url} works again.")
        self._failure = ""

    def _report_failure(self, reason: str) -> None:
        if not self._failure and not self._should_end.is_set():
            log.warning(f"The run goes on, but is not being backed up. {reason}")
        self._failure = reason

    def _report_slowness(self) -> None:
        if not self._has_reported_slowness:
            self._has_reported_slowness = True
            log.warning(
                f"A copy to {self._url} has taken over {_SLOW_SECONDS} s. The run does not wait "
                "for it, so the backup may lag behind and skip checkpoints."
            )

    def _report_incomplete(self, reason: str) -> None:
        log.warning(
            f"The backup at {self._url} is NOT up to date, so keep {self._run}. {reason} Running "
            "the trainer's command again completes it."
        )

    def _state(self) -> list[object]:
        """Changes with each checkpoint and each score."""
        state: list[object] = [self._run.saved_steps()]
        for folder in self._run.eval_folders():
            with contextlib.suppress(OSError):
                status = Records(folder).path.stat()
                state.append((status.st_size, status.st_mtime_ns))
        return state
