"""Keeps the tasks that Slurm has put on one node off each other's GPUs."""

import tensorflow as tf

from tftrain.engine.distribute.peers import Peers


def own_devices(request: str, peers: Peers) -> str:
    """Returns `--devices` for this worker, in which "auto" and "gpu" have become its share."""
    if peers.step is None or request.strip().lower() not in ("auto", "gpu"):
        return request
    share = peers.step.own_gpus(len(tf.config.list_physical_devices("GPU")))
    return request if share is None else f"gpu:{','.join(map(str, share))}"
