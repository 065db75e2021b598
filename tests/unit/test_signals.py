"""How signals become a request to stop."""

import signal
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from tftrain.engine.training import signals
from tftrain.engine.training.signals import StopRequest, stop_requests


def request_after(monkeypatch, *arrivals):
    """Returns a request that has handled these pairs of a time and a signal."""
    request = StopRequest()
    clock = types.SimpleNamespace(monotonic=lambda: clock.seconds)
    monkeypatch.setattr(signals, "time", clock)
    for seconds, number in arrivals:
        clock.seconds = seconds
        request.handle(number, None)
    return request


def assert_no_interrupt(monkeypatch, *arrivals):
    """A KeyboardInterrupt that reached pytest would end the whole session."""
    try:
        return request_after(monkeypatch, *arrivals)
    except KeyboardInterrupt:
        pytest.fail("the run was interrupted")


@pytest.mark.parametrize("first", [signal.SIGINT, signal.SIGTERM])
def test_a_ctrl_c_after_any_request_interrupts_at_once(monkeypatch, first):
    with pytest.raises(KeyboardInterrupt):
        request_after(monkeypatch, (100, first), (101.5, signal.SIGINT))


def test_the_echo_of_a_ctrl_c_is_not_a_second_one(monkeypatch):
    request = assert_no_interrupt(monkeypatch, (100, signal.SIGINT), (100.5, signal.SIGINT))
    assert request.signal == signal.SIGINT


def test_a_later_sigterm_changes_nothing(monkeypatch):
    request = assert_no_interrupt(monkeypatch, (100, signal.SIGINT), (200, signal.SIGTERM))
    assert request.signal == signal.SIGINT


def test_the_handlers_are_set_only_inside_the_block():
    numbers = (signal.SIGINT, signal.SIGTERM)
    before = [signal.getsignal(number) for number in numbers]
    with stop_requests() as request:
        assert not request.is_set()
        assert [signal.getsignal(number) for number in numbers] == [request.handle] * 2
    assert [signal.getsignal(number) for number in numbers] == before


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGUSR1])
@pytest.mark.parametrize("earlier", [signal.SIG_DFL, signal.SIG_IGN])
def test_a_terminals_or_a_schedulers_signal_is_a_request_unless_it_is_ignored(number, earlier):
    original = signal.signal(number, earlier)
    try:
        with stop_requests() as request:
            assert signal.getsignal(number) != signal.SIG_DFL  # Or it would end the tests.
            signal.raise_signal(number)
        assert request.signal == (0 if earlier == signal.SIG_IGN else number)
    finally:
        signal.signal(number, original)


def test_another_thread_can_train_without_handlers():
    def enter_and_leave():
        with stop_requests() as request:
            return request.is_set()

    with ThreadPoolExecutor(1) as thread:
        assert not thread.submit(enter_and_leave).result()
