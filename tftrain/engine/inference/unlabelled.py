"""Applies a restored model to examples that need no labels."""

import contextlib
import sys

from tqdm import tqdm

from tftrain.config.loading import with_one_loader
from tftrain.console import log
from tftrain.engine.distribute.cluster import Cluster
from tftrain.engine.inference.predictor import Predictor, merge_rows, merge_unreadable
from tftrain.engine.inference.restored import RestoredModel
from tftrain.engine.kernels import choose_kernels
from tftrain.loading import patience
from tftrain.task import Arrays, Split


def predict_split(
    restored: RestoredModel, split: Split, cluster: Cluster, *, in_order: bool = False
) -> Arrays:
    """Returns a row for each readable example, in order, and warns of each of the others.

    With `in_order`, the examples are also loaded so, by one thread.
    """
    task = restored.task
    patience.configure(task.config)
    choose_kernels(task.config)
    config = with_one_loader(task.config) if in_order else task.config
    predictor = Predictor(task, split, restored.network, cluster, config)
    bar = tqdm(
        predictor.batches(restored.weights),
        total=predictor.batch_count,
        file=sys.stdout,
        disable=None,  # Shown on a terminal only.
        leave=False,
    )
    with contextlib.closing(predictor), bar:
        batches = list(bar)
    for reason in dict.fromkeys(merge_unreadable(batches).values()):
        log.warning("No prediction: %s", reason)
    return merge_rows(batches)
