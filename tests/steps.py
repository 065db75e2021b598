"""Takes training steps directly, with no run directory, input pipeline or outer loop."""

import dataclasses

import numpy as np
import tensorflow as tf

from tests import toy
from tests.configs import make_config
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.distribute.devices import Devices
from tftrain.engine.network import specs_of
from tftrain.engine.step.launcher import StepInputs
from tftrain.engine.step.state import State, initial_values
from tftrain.engine.training.setup import TrainingSetup


@dataclasses.dataclass(frozen=True)
class Taken:
    """One step: its outcome, and the state after it."""

    outcome: object
    state: dict


def make_setup(task, devices=1):
    return TrainingSetup(task, Cluster(Devices("CPU", devices)))


def make_step(setup):
    """Returns the step, and the state that it updates."""
    weights = setup.network.initial_weights()
    values = initial_values(weights, setup.changing, setup.optimizer, setup.config)
    state = State(setup.cluster.strategy, values)
    return setup.make_step(state, [specs_of(towers) for towers in _load(setup, done=0)]), state


def take_steps(task, devices=1):
    """Takes all the steps of the task's config, and returns a `Taken` for each."""
    return steps_of(make_setup(task, devices))


def steps_of(setup):
    """Does the same for a task that has been set up."""
    step, state = make_step(setup)
    history = []
    for done in range(setup.schedule.steps):
        lr = setup.schedule.learning_rate(done)
        momentum = setup.schedule.bn_momentum(done) or 0.0
        inputs = StepInputs(lr, momentum, has_news=False)
        (outcome,) = step.launch([_load(setup, done)], [inputs])()
        snapshot = {name: value.numpy() for name, value in state.snapshot().items()}
        history.append(Taken(outcome, snapshot))
    return history


def worked_task(rows, layers=lambda: [toy.weight()], **keys):
    """One step of plain SGD at rate 1 on two towers, unless the keys say otherwise."""
    defaults = {
        "train__steps": 1,
        "train__batch_size": len(rows),
        "train__tower_size": len(rows) // 2,
        "train__clip_norm": 0,
        "optimizer__lr": 1,
        "optimizer__momentum": 0,
    }
    return toy.Worked(make_config(**defaults | keys), rows, layers)


def _load(setup, done):
    """Returns, for each replica, its towers of this step, stacked."""
    replicas = []
    for numbers in np.split(np.arange(setup.towers.loader.towers), setup.cluster.replicas):
        towers = [setup.towers(done, int(number)).arrays for number in numbers]
        replicas.append(tf.nest.map_structure(lambda *arrays: tf.stack(arrays), *towers))
    return replicas
