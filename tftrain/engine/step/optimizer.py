"""What a step needs of an optimizer, and which weights the `optimizer.*` keys select."""

import abc
import fnmatch
import re
from collections.abc import Collection, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.errors import InputError, abbreviate

Variables = Mapping[str, tf.Variable]

_BLOCK = re.compile(r".*?block_?\d+[a-z]?(?![a-z\d])")  # Also as keras.applications names them.


class Optimizer(abc.ABC):
    """An update rule whose slots are part of the run's flat state.

    Attributes:
        groups: the names of the weights under each pattern of `optimizer.lr_multipliers`.
        l2_decayed: the weights whose decay the step must add to the gradient, before it clips.
        moves_unreached: whether a weight that no loss depends on is updated as if its gradient
            were zero. If not, it gets no gradient at all.
        reduces_in_replicas: whether `apply` would sum across replicas, if traced inside one.
    """

    groups: Mapping[str, list[str]] = {}
    l2_decayed: Collection[str] = ()
    moves_unreached = True
    reduces_in_replicas = False

    @abc.abstractmethod
    def initial_values(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Returns the optimizer's part of the state, for a run that starts from these weights."""

    @abc.abstractmethod
    def apply(
        self,
        gradients: Mapping[str, tf.Tensor],
        lr: tf.Tensor,
        weights: Variables,
        state: Variables,
    ) -> None:
        """Updates one replica's copy of the weights, and of the slots in `state`."""


def decayed_names(trained: Mapping[str, keras.Variable], settings: ConfigDict) -> set[str]:
    """Returns the weights that `optimizer.weight_decay` applies to."""
    excluded: set[str] = set()
    for pattern in settings.no_decay:  # One at a time, because these patterns may overlap.
        excluded.update(group(trained, [pattern], "optimizer.no_decay")[pattern])
    if not settings.decay_norm_and_bias:
        excluded.update(name for name, weight in trained.items() if len(weight.shape) < 2)
    return set(trained) - excluded if settings.weight_decay else set()


def layer_factors(names: Sequence[str], decay: float) -> dict[str, float]:
    """Returns each weight's factor on the rate, as in BEiT (Bao et al., 2022).

    It is 1 after the last block, `decay` in it, and so on down to what precedes the first.

    Args:
        names: all weights, in the model's order. A block is told by its name, such as "block3".
        decay: the value of `optimizer.layer_decay`.
    """
    factors = {}
    blocks_above: set[str] = set()
    pending: list[str] = []  # Below the lowest block so far. In the end, below all blocks.
    for name in reversed(names):
        if block := _BLOCK.match(name):
            blocks_above.add(block[0])
            pending.clear()
        else:
            pending.append(name)
        factors[name] = decay ** len(blocks_above)
    if not blocks_above:
        raise InputError(
            "optimizer.layer_decay needs layers whose names have block1, block2 and so on, unlike "
            f"{abbreviate(names, 3)}. Set it to 1, and use optimizer.lr_multipliers."
        )
    return factors | dict.fromkeys(pending, decay ** (len(blocks_above) + 1))


def group(names: Collection[str], patterns: Sequence[str], key: str) -> dict[str, list[str]]:
    """Gives each name to the first pattern that matches its start. `*` matches anything."""
    remaining = list(names)
    groups: dict[str, list[str]] = {}
    for pattern in patterns:
        matches = [name for name in remaining if fnmatch.fnmatchcase(name, pattern + "*")]
        if not matches:
            qualifier = " that an earlier pattern has left" if groups else ""
            raise InputError(
                f"{key} has the pattern {pattern!r}, which matches no trained variable{qualifier}. "
                f"Their names look like: {abbreviate(names, 3)}."
            )
        groups[pattern] = matches
        taken = set(matches)
        remaining = [name for name in remaining if name not in taken]
    return groups
