"""The built-in tasks on a few generated examples, and their towers as traced graphs."""

import functools
import os
import tempfile
from pathlib import Path

import tensorflow as tf

from tests.configs import make_config
from tftrain.engine.network import Network, specs_of
from tftrain.engine.step.tower import Tower
from tftrain.loading.batches import SeededTowers, TowerLoader
from tftrain.tasks import make_task
from tftrain.tasks.action.synthetic import write_actors
from tftrain.tasks.image.synthetic import write_shapes
from tftrain.tasks.lidar.synthetic import write_streets
from tftrain.tasks.points.synthetic import write_solids
from tftrain.tasks.reid.synthetic import write_identities
from tftrain.tasks.video.synthetic import write_moving_shapes

TOWER_SIZE = 4

_WRITERS = {
    "action": functools.partial(write_actors, multi_label=False, counts=(4, 1)),
    "image": functools.partial(write_shapes, counts=(2, 1)),
    "lidar": functools.partial(write_streets, counts=(4, 1)),
    "points": functools.partial(write_solids, counts=(2, 1)),
    "reid": functools.partial(write_identities, counts=(4, 2)),
    "video": functools.partial(write_moving_shapes, counts=(2, 1)),
}
TASK_NAMES = list(_WRITERS)


def tiny_task(name, **keys):
    """Returns the task of the recipe NAME/small, on a handful of examples."""
    data = {"data__synthetic": False, "data__root": tiny_data(name)}
    return make_task(make_config(f"{name}/small", **data | keys))


def trace_tower(task):
    """Returns the task's traced tower, and arguments to call it with."""
    network = Network(task, task.config)
    loader = TowerLoader(task.open_split("train"), 0, TOWER_SIZE, TOWER_SIZE)
    batch = SeededTowers(loader, 0, len(network.seeds))(0, 0).arrays
    loss_scale = 1.0
    momentum = 0.5
    arguments = (network.initial_weights(), batch, loss_scale, momentum)
    traced = Tower(task, network, task.config).traced(specs_of(batch))
    return traced, tf.nest.map_structure(tf.constant, arguments)


@functools.cache
def tiny_data(name):
    """Returns a folder with a handful of generated examples for a task."""
    cache = Path(os.environ["TFTRAIN_CACHE"])  # pytest's own, which it also removes.
    root = Path(tempfile.mkdtemp(prefix=f"tiny-{name}-", dir=cache.parent))
    _WRITERS[name](root)
    return root
