"""Scores a weights file that belongs to no run."""

import contextlib
from pathlib import Path

import numpy as np

from tftrain.console import log
from tftrain.engine.cluster import Cluster
from tftrain.engine.devices import claim_devices
from tftrain.engine.evaluation import Evaluator
from tftrain.engine.network import Network
from tftrain.errors import InputError, some
from tftrain.rundir.checkpoint import MODEL, Checkpoint
from tftrain.rundir.records import Record
from tftrain.task import Task
from tftrain.weights.convert import PIXELS
from tftrain.weights.sources import load_weights


def score_weights(task: Task, source: str, devices: str, predictions: Path | None) -> Record:
    config = task.config
    config.bn.precise_batches = config.bn.precise_batches or 0  # The file's statistics stand.
    cluster = Cluster(claim_devices(devices))
    network = Network(task, config)
    found = load_weights(source, network.model, config)
    log.info(f"Weights from {source}:\n{found.report()}")
    weights = network.first_weights()
    # A head that only training uses may be missing. A score from random weights would mislead.
    with contextlib.closing(Evaluator(task, network, cluster, config)) as evaluator:
        needed = evaluator.needed_weights() - set(PIXELS)
        if absent := [name for name in weights if name in needed and name not in found.loaded]:
            raise InputError(
                f"{source} has nothing that fits {some(absent)}, so a score would be of random "
                "weights. Check the model.* keys; for a head of other classes, set data.classes."
            )
        weights |= {name: np.asarray(x, weights[name].dtype) for name, x in found.loaded.items()}
        evaluation = evaluator(Checkpoint(0, {MODEL + name: x for name, x in weights.items()}))
        assert evaluation
        if predictions:
            evaluator.write_predictions(evaluation, predictions)
    return evaluation.record
