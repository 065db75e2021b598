"""How the loaders' time is measured, and what the warning about slow input advises."""

import pytest
from ml_collections import ConfigDict

from tftrain.data import timing
from tftrain.data.timing import LoaderTime
from tftrain.loading.bottleneck import input_bottleneck_message


class Clocks:
    """Stands in for the module `time`, and moves only when it is told to."""

    def __init__(self):
        self.wall = 100.0
        self.core = 50.0

    def perf_counter(self):
        return self.wall

    def thread_time(self):
        return self.core

    def wait(self, seconds):
        self.wall += seconds

    def work(self, seconds):
        self.wall += seconds
        self.core += seconds


def test_time_is_divided_into_stages_and_a_nested_read_counts_once(monkeypatch):
    clocks = Clocks()
    monkeypatch.setattr(timing, "time", clocks)

    @timing.reads_files
    def read():
        clocks.wait(4)

    @timing.reads_files
    def read_and_decode():
        read()
        clocks.work(2)

    started = timing.now()
    read_and_decode()
    clocks.work(1)
    assert timing.now() - started == LoaderTime(total=7, on_core=3, reading=6)


def test_times_add_up_stage_by_stage():
    first = LoaderTime(total=7, on_core=3, reading=6)
    second = LoaderTime(total=30, on_core=20, reading=10)
    assert first + second == LoaderTime(total=37, on_core=23, reading=16)


@pytest.mark.parametrize(
    ("on_core", "reading", "stage", "advice"),
    [
        (9, 8, "80% of the loaders' time goes to reading and decoding", "store smaller files"),
        (2, 8, "80% of the loaders' time goes to reading and decoding", "only 20% of their time"),
        (9, 3, "70% of the loaders' time goes to augmenting", "lower data.resize"),
        (2, 3, "70% of the loaders' time goes to augmenting", "raise data.threads"),
    ],
)
def test_the_message_names_the_slow_stage_and_its_key(on_core, reading, stage, advice):
    loading = LoaderTime(total=10, on_core=on_core, reading=reading)
    message = input_bottleneck_message(0.4, loading, ConfigDict())
    assert "wait for input 40% of the time" in message
    assert stage in message
    assert advice in message


def test_the_cache_is_advised_only_for_slow_reading_in_a_task_that_has_one():
    def message(reading, **data):
        loading = LoaderTime(total=10, on_core=9, reading=reading)
        return input_bottleneck_message(0.4, loading, ConfigDict(data))

    assert "Set data.cache_gb" in message(reading=8, cache_gb=0)
    assert "raise data.cache_gb" in message(reading=8, cache_gb=2)
    assert "cache_gb" not in message(reading=3, cache_gb=0)
    assert "cache_gb" not in message(reading=8)
