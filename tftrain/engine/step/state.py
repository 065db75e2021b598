"""All that a run remembers between steps, as one flat set of named variables."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.engine.step.optimizer import Optimizer
from tftrain.rundir.checkpoint import AVERAGE, MODEL, section

LOSS_SCALE = "loss_scale/value"
GOOD_STEPS = "loss_scale/good_steps"  # How many steps in a row were finite at this scale.


def initial_values(
    weights: Mapping[str, Any], changing: Iterable[str], optimizer: Optimizer, config: ConfigDict
) -> dict[str, np.ndarray]:
    """Returns the state at step 0. `changing` names the weights that training moves."""
    values = {MODEL + name: np.asarray(value) for name, value in weights.items()}
    values |= optimizer.initial_values(section(values, MODEL))
    if config.train.ema:
        floats = [name for name in changing if values[MODEL + name].dtype.kind == "f"]
        values |= {AVERAGE + name: values[MODEL + name] for name in floats}
    if config.train.precision == "float16":
        values[LOSS_SCALE] = np.array(config.train.loss_scale, np.float32)
        values[GOOD_STEPS] = np.array(0, np.int64)
    return values


class State:
    """Holds the weights, their averages, the optimizer's slots and the loss scale on the devices.

    Every replica has a copy and applies the same update to it, so the copies stay equal. Among
    several workers, all start from the chief's values. A checkpoint is this set and no other, so
    no variable can be left out of one.

    Attributes:
        copies: each local replica's variables, by name.
    """

    def __init__(self, strategy: tf.distribute.Strategy, values: Mapping[str, Any]) -> None:
        self.strategy = strategy
        names = sorted(values)
        with strategy.scope():
            mirrored = [tf.Variable(values[name], trainable=False) for name in names]
        per_replica = zip(*map(strategy.experimental_local_results, mirrored), strict=True)
        self.copies = [dict(zip(names, variables, strict=True)) for variables in per_replica]

    def snapshot(self) -> dict[str, tf.Tensor]:
        """Returns the values as host tensors that later steps do not alter.

        On the CPU this copies nothing: the next update moves a variable to a new buffer instead.
        """
        with tf.device("CPU:0"):
            return {name: tf.identity(variable) for name, variable in self.copies[0].items()}
