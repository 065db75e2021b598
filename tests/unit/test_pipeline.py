"""Loading ahead: the batches' contents and order, their errors, and the memory that they take."""

import dataclasses
import itertools
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.configs import make_config
from tests.loading import SEED, Pixels, evaluation, make_loaders, make_towers, training
from tests.peak_memory import with_peak_memory
from tftrain import InputError
from tftrain.data import cores
from tftrain.data.images.splits import TrainingImages
from tftrain.data.labels.listing import Item, Listing
from tftrain.errors import RunError
from tftrain.loading import batches, loaders, patience
from tftrain.loading.batches import TowerLoader
from tftrain.sampling import Stream, generator

THREADS_AND_PROCESSES = [{"data__threads": 3}, {"data__processes": 1}]


@pytest.fixture(autouse=True)
def instant_retries(monkeypatch):
    monkeypatch.setattr(batches, "_RETRY_SECONDS", 0)


@pytest.fixture
def claim_cores(monkeypatch, tmp_path):
    monkeypatch.setattr(cores, "_MEMBERSHIPS", tmp_path / "none")
    return lambda count: monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(count))


class Changed(Pixels):
    """Passes each example and its index through a function."""

    def __init__(self, change, **arguments):
        super().__init__(**arguments)
        self.change = change

    def load(self, index, rng):
        return self.change(index, super().load(index, rng))


def stacked(examples):
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}


def assert_same(arrays, expected):
    assert list(arrays) == list(expected)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)


@pytest.mark.parametrize("keys", THREADS_AND_PROCESSES)
def test_each_device_gets_its_towers_and_a_batch_that_is_held_never_changes(keys):
    towers = make_towers(Pixels(broken=[3]), towers=8)
    with training(towers, first_step=5, own_towers=range(4, 8), devices=2, **keys) as pipeline:
        held = [next(pipeline) for _ in range(4)]
        # These are dropped at once, so their buffers go round.
        addresses = {next(pipeline).arrays["pixels"].ctypes.data for _ in range(20)}
    assert len(addresses) < 12
    positions = [(5, [4, 5]), (5, [6, 7]), (6, [4, 5]), (6, [6, 7])]
    for delivery, (step, numbers) in zip(held, positions, strict=True):
        expected = [towers(step, number) for number in numbers]
        assert_same(delivery.arrays, stacked([tower.arrays for tower in expected]))
        assert [each.indices for each in delivery.sources] == [each.indices for each in expected]


@pytest.mark.parametrize("keys", THREADS_AND_PROCESSES)
def test_a_batch_that_is_loaded_in_parts_leaves_out_and_pads_as_a_whole(keys):
    split = Pixels(size=21, broken=[0, 1, 3, *range(6, 12), 17])
    readable = [[2, 4, 5], [], [12, 13, 14, 15, 16], [18, 19, 20]]
    with evaluation(split, size=6, data__prefetch_gb=1e-5, **keys) as passes:
        loaded = list(passes)
    assert [batch.indices for batch in loaded] == readable
    assert [index for batch in loaded for index in batch.unreadable] == split.broken
    assert not loaded[1].arrays["pixels"].any()
    for batch in (loaded[0], *loaded[2:]):
        rows = (batch.indices + batch.indices[:1] * 6)[:6]
        examples = [split.load(row, generator(SEED, Stream.EVALUATE, row)) for row in rows]
        assert_same(batch.arrays, stacked(examples))


class Growing(TowerLoader):
    """Gives each step more and wider examples than the last."""

    def __call__(self, step, tower):
        request = self.request(np.arange(self.towers * (step + 1)), step, tower)
        return self.run(dataclasses.replace(request, reshape=Widened(5000 + 999 * step)))


@dataclasses.dataclass
class Widened:
    width: int

    def __call__(self, split):
        return Pixels(width=self.width)


@pytest.mark.parametrize("keys", THREADS_AND_PROCESSES)
def test_open_sizes_may_outgrow_a_buffer(keys):
    loader = Growing(Pixels(), SEED, batch_size=2, tower_size=1)
    loader.open_sizes = {"pixels": 2, "depth": 1, "label": 1, "name": 1}
    towers = dataclasses.replace(make_towers(Pixels()), loader=loader)
    with training(towers, **keys) as pipeline:
        for step in range(11):
            expected = stacked([towers(step, 0).arrays, towers(step, 1).arrays])
            assert_same(next(pipeline).arrays, expected)


def test_batches_and_errors_come_in_order_even_if_a_later_one_is_done_first():
    has_failed = threading.Event()

    def change(index, example):
        if index == 1:
            assert has_failed.wait(60)
        if index == 2:
            has_failed.set()
            raise ZeroDivisionError
        return example

    with evaluation(Changed(change), size=1, data__threads=2) as passes:
        loaded = iter(passes)
        assert [next(loaded).indices, next(loaded).indices] == [[0], [1]]
        with pytest.raises(ZeroDivisionError):
            next(loaded)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"pixels": np.zeros(9, np.uint8)}, r"'pixels' has shape \(1, 9\) in one .* \(1, 5000\)"),
        ({"label": [1, 2]}, r"'label' has shape \(1, 2\) in one batch and \(1,\)"),
        ({"label": 0.5}, "'label' has type float64 in one batch and int64"),
    ],
)
def test_a_batch_of_another_shape_or_type_is_refused(entry, message):
    split = Changed(lambda index, example: example | entry if index else example)
    with evaluation(split, size=1) as passes, pytest.raises(InputError, match=message):
        list(passes)


def test_a_stop_request_leaves_an_empty_batch_in_place_of_one_that_hangs():
    hangs = threading.Event()
    release = threading.Event()

    def change(index, example):
        if index == 1:
            hangs.set()
            release.wait(60)
        return example

    split = Changed(change, size=2)
    with (
        evaluation(split, size=1, data__threads=1) as passes,
        patience.all_loads_until(hangs.is_set),
    ):
        indices = [batch.indices for batch in passes]
    release.set()
    assert indices == [[0], []]


class Heavy(Pixels):
    """Examples of 250 kB. After the template's eight, none loads until 48 are loading at once."""

    def __init__(self):
        super().__init__(size=10_000)
        self.calls = itertools.count()
        self.crowd = threading.Barrier(48, timeout=60)

    def load(self, index, rng):
        if next(self.calls) in range(8, 8 + self.crowd.parties):
            self.crowd.wait()
        return {"pixels": np.zeros(250_000, np.uint8)}


@pytest.mark.parametrize(
    ("start", "gigabytes"),
    [
        (lambda **keys: evaluation(Heavy(), size=8, **keys), 0.03),
        (lambda **keys: training(make_towers(Heavy(), towers=8, size=8), devices=8, **keys), 0.12),
    ],
    ids=["evaluation", "training"],
)
def test_many_of_128_cores_are_busy_within_the_budget(start, gigabytes, claim_cores, monkeypatch):
    claim_cores(128)
    loads = []
    submit = ThreadPoolExecutor.submit

    def submit_and_note(*arguments):
        loads.append(submit(*arguments))
        return loads[-1]

    monkeypatch.setattr(ThreadPoolExecutor, "submit", submit_and_note)

    def take_one_and_stall():
        with start(data__prefetch_gb=gigabytes) as source:
            batches = iter(source)
            next(batches)
            for load in loads:
                load.result()

    _, peak = with_peak_memory(take_one_and_stall)
    template_and_taken = 2 * 8 * 250_000
    assert peak < gigabytes * 1e9 + template_and_taken


def test_no_buffer_is_kept_between_passes():
    with evaluation(Pixels(size=4, width=10**6), size=2) as passes:

        def bytes_after_a_pass():
            list(passes)
            return tracemalloc.get_traced_memory()[0]

        kept, _ = with_peak_memory(bytes_after_a_pass)
    assert kept < 10**6


def test_a_process_that_cannot_start_is_explained(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    refusal = pytest.raises(RunError, match=r"Could not start a loader process.*data.processes")
    with evaluation(Pixels(), size=2, data__processes=1) as passes, refusal:
        list(passes)


def built_in_split():
    listing = Listing(Path(), Path(), [Item("cat.png", "cat")])
    return TrainingImages(listing, np.zeros(1), make_config("image/small").data)


@pytest.mark.parametrize(
    ("kind", "devices", "count", "keys", "in_training", "in_evaluation"),
    [
        ("CPU", 8, 128, {}, "128 threads", "128 threads"),
        ("GPU", 1, 128, {}, "128 threads", "128 threads"),
        ("GPU", 8, 2, {}, "2 threads", "2 threads"),
        ("GPU", 8, 32, {}, "32 processes", "32 processes"),
        ("GPU", 2, 128, {}, "24 processes", "24 processes"),
        ("GPU", 8, 32, {"data__threads": 32}, "32 threads", "32 threads"),
        ("GPU", 8, 32, {"data__threads": 5}, "5 threads", "5 threads"),
        ("GPU", 8, 32, {"data__processes": 3}, "3 processes", "3 processes"),
        ("GPU", 8, 32, {"data__processes": 3, "data__threads": 5}, "3 processes", "5 threads"),
        ("CPU", 1, 2, {"data__processes": 1}, "1 process", "2 threads"),
    ],
)
def test_the_devices_cores_and_keys_choose_the_loaders(
    kind, devices, count, keys, in_training, in_evaluation, claim_cores
):
    claim_cores(count)
    for for_training, expected in [(True, in_training), (False, in_evaluation)]:
        chosen = make_loaders(
            built_in_split(), kind=kind, devices=devices, for_training=for_training, **keys
        )
        chosen.close()
        assert chosen.describe() == expected


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (Pixels(), "Pixels is your own code"),
        (stacked, "stacked is your own code"),
        (threading.Lock(), "the split cannot be pickled"),
        (bytes(10**5), "the split is too large to copy into processes"),
    ],
    ids=["class", "function", "lock", "large"],
)
def test_some_splits_get_processes_only_on_request(extra, reason, claim_cores, monkeypatch):
    claim_cores(32)
    monkeypatch.setattr(loaders, "_MAX_SPLIT_BYTES", 10**5)
    split = built_in_split()
    split.extra = extra
    assert make_loaders(split, kind="GPU", devices=8).describe() == f"32 threads ({reason})"
