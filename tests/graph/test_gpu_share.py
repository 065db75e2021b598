"""What `--devices` becomes for one of several Slurm tasks on a node."""

import pytest
import tensorflow as tf

from tftrain.engine.distribute.gpu_share import own_devices
from tftrain.engine.distribute.peers import Peers
from tftrain.engine.distribute.slurm import JobStep

ADDRESSES = ("a:1", "a:2")
SECOND_OF_TWO = JobStep(addresses=ADDRESSES, index=1, local_index=1, tasks_per_node=2)


@pytest.mark.parametrize(
    ("step", "asked", "expected"),
    [
        (SECOND_OF_TWO, "auto", "gpu:2,3"),
        (SECOND_OF_TWO, "gpu", "gpu:2,3"),
        (SECOND_OF_TWO, "gpu:1", "gpu:1"),
        (SECOND_OF_TWO, "cpu", "cpu"),
        (None, "auto", "auto"),
    ],
)
def test_only_an_open_choice_under_slurm_is_narrowed(monkeypatch, step, asked, expected):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [kind] * 4)
    assert own_devices(asked, Peers(ADDRESSES, index=1, step=step)) == expected
