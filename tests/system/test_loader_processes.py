"""Loading in other processes must give the same examples, and leave no process behind."""

import contextlib
import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
import tensorflow as tf

from tests.configs import ROOT, as_flags
from tests.helpers import assert_same_state, records, wait_until
from tests.loading import SEED, Pixels, evaluation, make_towers, training
from tests.towers import TASK_NAMES, tiny_task
from tftrain.loading import loaders
from tftrain.loading.batches import load_padded
from tftrain.loading.tensors import host_tensors

SCRIPT = """
from pathlib import Path
import numpy as np
from tests.configs import make_config
from tests.loading import Pixels, evaluation
from tftrain.data.images.splits import TrainingImages
from tftrain.data.labels.listing import Item, PixelListing
from tftrain.loading import loaders

print("top", flush=True)
loaders.usable_cores = lambda: 1
loaders._MIN_CORES = 1
pixels = np.zeros((1, 8, 8), np.uint8)
listing = PixelListing(Path(), Path(), [Item("images#0", "cat")], pixels=pixels)
built_in = TrainingImages(listing, np.zeros(1), make_config("image/small").data)

class Own(Pixels):
    pass

def load(split, **keys):
    with evaluation(split, size=1, kind="GPU", devices=2, **keys) as passes:
        assert len(list(passes)) == len(split)
        print(passes.loaders.describe())

"""


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_by_default_one_set_of_processes_gives_every_tasks_own_batches(monkeypatch):
    monkeypatch.setattr(loaders, "usable_cores", lambda: 1)
    monkeypatch.setattr(loaders, "_MIN_CORES", 1)
    gpus = {"kind": "GPU", "devices": 2, "data__prefetch_gb": 0}
    children_before = set(psutil.Process().children())
    with contextlib.ExitStack() as stack:
        for name in TASK_NAMES:
            task = tiny_task(name)
            towers = make_towers(task.open_split("train"), towers=2, size=4)
            pipeline = stack.enter_context(training(towers, first_step=7, **gpus))
            first_tower = {key: array[0] for key, array in next(pipeline).arrays.items()}
            assert_same_state(first_tower, towers(7, 0).arrays)

            split = task.open_split("eval")
            passes = stack.enter_context(evaluation(split, size=2, for_training=False, **gpus))
            assert_same_state(next(iter(passes)).arrays, load_padded(split, SEED, 2, 0).arrays)
            assert passes.loaders.describe() == "1 process"
        assert len(set(psutil.Process().children()) - children_before) == 1
    assert set(psutil.Process().children()) <= children_before


@pytest.mark.parametrize("keys", [{"data__threads": 1}, {"data__processes": 1}])
def test_a_tensor_shares_its_buffer_and_keeps_it_for_as_long_as_tensorflow_does(keys):
    towers = make_towers(Pixels(), towers=1)
    with training(towers, **keys) as pipeline:
        arrays = next(pipeline).arrays
        tensors = host_tensors(arrays)
        assert tensors["name"].dtype == tf.string
        address = arrays["pixels"].ctypes.data
        # Another tensor on the same memory, of which Python knows nothing.
        flat = tf.reshape(tensors["pixels"], [-1])
        assert np.from_dlpack(flat).ctypes.data == address
        del arrays, tensors

        def next_addresses():
            return {next(pipeline).arrays["pixels"].ctypes.data for _ in range(12)}

        assert address not in next_addresses()
        np.testing.assert_array_equal(flat.numpy(), towers(0, 0).arrays["pixels"].ravel())
        del flat
        assert address in next_addresses()


@pytest.mark.parametrize(
    ("work", "output"),
    [
        ("load(built_in)", ["top", "1 process"]),
        ("load(Own())", ["top", "1 thread (Own is your own code)"]),
        ("if __name__ == '__main__': load(Own(), data__processes=1)", ["top", "top", "1 process"]),
    ],
    ids=["built-in", "own", "asked"],
)
def test_a_script_needs_a_guard_only_if_it_asks_for_processes(work, output, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT + work)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, script], env=environment, text=True)
    assert printed.splitlines() == output


def test_loader_processes_end_with_a_killed_trainer(tmp_path):
    keys = {
        "data__synthetic": False,
        "data__root": tiny_task("image").config.data.root,
        "data__processes": 2,
        "model__width": 2,
        "train__epochs": 10**6,
        "log__every": 1,
        "eval__every": 0,
    }
    flags = ["--config=image/small", f"--workdir={tmp_path}", *as_flags(keys)]
    command = [sys.executable, "-m", "tftrain.train", *flags]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as trainer:
        try:
            wait_until(lambda: records(tmp_path))
            children = psutil.Process(trainer.pid).children()
            mapped = [part.path for child in children for part in child.memory_maps()]
        finally:
            trainer.kill()
    assert len(children) == 2
    assert not any(path.startswith("/dev/shm") for path in mapped)
    wait_until(lambda: not any(is_alive(child) for child in children), 30)
