"""Loader processes that die, hang or lose their data."""

import contextlib
import os
import signal

import psutil
import pytest

from tests.configs import make_config
from tests.fragile import Fragile
from tests.loading import make_loaders
from tftrain.errors import OutageError, RunError
from tftrain.loading import patience, processes
from tftrain.loading.batches import TowerRequest


@pytest.fixture
def load(tmp_path):
    """Loads an example in a pool of one process, and returns that process's id and a draw."""

    def load_one():
        arrays = pool.run(TowerRequest(seed=0, step=0, wanted={0: 0})).arrays
        return int(arrays["process"][0]), arrays["draw"][0]

    with contextlib.closing(make_loaders(Fragile(tmp_path), data__processes=1)) as pool:
        yield load_one
    patience.configure(make_config())


def test_a_killed_loader_is_replaced_until_they_keep_dying(load, tmp_path, capsys, monkeypatch):
    first_process, first_draw = load()
    os.kill(first_process, signal.SIGKILL)
    second_process, second_draw = load()
    assert second_process != first_process
    assert second_draw == first_draw
    printed = capsys.readouterr().out
    assert "A loader died with signal 9" in printed
    assert printed.count("Warning: Handle with care.") == 1

    monkeypatch.setattr(processes, "_MAX_DEATHS", 2)
    (tmp_path / "crash").touch()
    with pytest.raises(RunError, match=r"A loader died 2 times.*while loading example 0"):
        load()


def test_a_loader_outlives_stop_signals_outages_and_bugs_but_not_a_stall(load, tmp_path, capsys):
    process, draw = load()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
        os.kill(process, number)
    patience.configure(make_config(data__outage_seconds=0))
    (tmp_path / "stale").touch()
    with pytest.raises(OutageError, match="reading example 0 gives"):
        load()
    (tmp_path / "stale").unlink()
    assert load() == (process, draw)

    (tmp_path / "bug").touch()
    with pytest.raises(RuntimeError, match=r"(?s)TwoPartError: one, two.*fragile.py"):
        load()
    (tmp_path / "bug").unlink()

    def is_named():
        return "Loading example 0 has taken more than" in capsys.readouterr().out

    patience.configure(make_config(data__stall_seconds=0.01))
    (tmp_path / "hang").touch()
    with patience.own_loads_until(is_named), pytest.raises(patience.StoppedError):
        load()
    assert not psutil.pid_exists(process)
