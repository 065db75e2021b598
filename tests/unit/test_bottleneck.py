"""The warning about slow input names the slow stage, and the key that helps."""

import time

from tests.configs import make_config
from tftrain.data import timing
from tftrain.loading.bottleneck import input_bottleneck_message


def wait():
    time.sleep(0.05)


def message_about(work):
    data = make_config("video/finetune", data__cache_gb=0).data
    started = timing.now()
    work()
    return input_bottleneck_message(0.5, timing.now() - started, data)


def test_slow_reading_calls_for_a_cache():
    message = message_about(timing.reads_files(timing.reads_files(wait)))
    assert "reading and decoding" in message
    assert "Set data.cache_gb" in message


def test_waiting_elsewhere_calls_for_more_threads():
    message = message_about(wait)
    assert "augmenting" in message
    assert "raise data.threads" in message
