"""The charts that TensorBoard opens on, which training and evaluation share.

It sorts groups and charts by name, and so does HParams its columns. Hence the numbers.
"""

import itertools

from tftrain.config.task_spec import spec_of
from tftrain.rundir.records import Record, metrics_of

_GROUP = "0_overview"
_SCORE = f"{_GROUP}/1_score"
_LOSS = f"{_GROUP}/2_loss"
_MAX_BY_NAME = 4


def overview_of_training(record: Record, task: str) -> Record:
    """Returns a training record's points on those charts."""
    points = {_LOSS: record["loss"]}
    score = spec_of(task).training_score
    if score is None:
        prefix = "metric/"
        metrics = (name for name in record if name.startswith(prefix))
        return points | _by_name({name.removeprefix(prefix): record[name] for name in metrics})
    return points | {_SCORE: record[score]} if score in record else points


def overview_of_evaluation(record: Record, task: str) -> Record:
    """Returns an evaluation's points on those charts."""
    metrics = metrics_of(record)
    points = {_SCORE: metrics.pop("score", None), _LOSS: metrics.pop("loss", None)}
    return points | _by_name(metrics) if spec_of(task).training_score is None else points


def _by_name(metrics: Record) -> Record:
    first = itertools.islice(metrics.items(), _MAX_BY_NAME)
    return {f"{_GROUP}/{name}": value for name, value in first}
