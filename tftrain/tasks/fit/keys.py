"""The config keys of the task that fits a compiled model."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from tftrain.config.engine_keys import COMPILED, ENGINE_KEYS
from tftrain.config.key import Key
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError

# How many towers a batch is cut into, each with the fewest examples that it leaves a tower.
_TOWER_COUNTS = ((8, 32), (4, 32), (2, 8))

_ENGINE = {key.name: key for key in ENGINE_KEYS}


def _automatic(name: str, meaning: str) -> Key:
    """Returns one of the engine's keys with the default "auto", which stands for `meaning`."""
    key = _ENGINE[name]
    return dataclasses.replace(
        key, default=None, kind=key.item_kind, help=f"{key.help} auto means {meaning}."
    )


def _function(name: str, result: str) -> Key:
    """Its name is free to change, since the run checks what the function returns."""
    sentence = f"The function, as `module:function`, that returns {result}."
    return Key(name, "", sentence, free_on_resume=True, per_host=True)


KEYS = (
    _function("model.name", "the compiled model"),
    _function("data.train", "the training examples"),
    _function("data.eval", "the evaluation examples"),
    Key(
        "data.shuffle",
        True,
        "Whether each epoch takes the training examples in a new order. A stream keeps its own.",
    ),
    Key(
        "data.x_columns",
        (),
        "The entries that the model gets, if each example is a dict. An empty list means `x`, or "
        "else all but the targets and the weight.",
    ),
    Key(
        "data.y_columns",
        (),
        "The entries that are the targets, if each example is a dict. An empty list means the one "
        "that is named `y`, `label`, `labels`, `target` or `targets`.",
    ),
    Key(
        "data.weight_column",
        "sample_weight",
        "The entry that is the sample weight, if each example is a dict.",
    ),
    Key(
        "data.replay",
        "run",
        "How much of a stream a resumed run reads again, to find its place: all that the run has "
        "taken, or only the present epoch's part.",
        choices=("run", "epoch"),
        free_on_resume=True,
    ),
    _automatic(
        "train.tower_size",
        "the batch in 8 or 4 towers of at least 32 examples, or else in 2 of at least 8, or whole",
    ),
    _automatic("train.steps_per_call", "more for a smaller model, up to `log.every`"),
    _automatic("eval.every", "once an epoch, or never if there are no evaluation examples"),
    _automatic("eval.batch_size", "up to four towers, and for a small model up to 512"),
    _automatic("log.every", "20, or 100 for a very small model, and at most `eval.every`"),
    _automatic("optimizer.lr", "the rate of the compiled optimizer"),
    dataclasses.replace(
        _ENGINE["optimizer.name"],
        default=COMPILED,
        choices=(COMPILED, *_ENGINE["optimizer.name"].choices),
        help="The optimizer that the model was compiled with, or another update rule in its place.",
    ),
    dataclasses.replace(_ENGINE["schedule.name"], default="constant"),
    Key("fit.layers", "", "A digest of the model's layers and settings. The run fills it in."),
    Key("fit.losses", "", "The compiled losses and their weights. The run fills it in."),
    Key("fit.optimizer", "", "The compiled optimizer and its settings. The run fills it in."),
    Key(
        "fit.earlier_stage",
        "",
        "A digest of the weights that the model has from `api.fit` in another work directory. The "
        "run fills it in.",
        free_on_resume=True,
    ),
    Key(
        "fit.first_examples",
        "",
        "A digest of how each stream begins, in which all workers must agree. The run fills it in.",
        free_on_resume=True,
    ),
)


def _tower_size(values: Mapping[str, Any]) -> dict[str, Any]:
    """It follows from the batch alone, since the devices must have no say in a run."""
    batch_size = values["train.batch_size"]
    fitting = (
        count
        for count, fewest in _TOWER_COUNTS
        if batch_size % count == 0 and batch_size // count >= fewest
    )
    return {"train.tower_size": values["train.tower_size"] or batch_size // next(fitting, 1)}


def _check_optimizer_keys(config: ConfigDict) -> None:
    if config.optimizer.name != COMPILED:
        return
    for name, value in config.optimizer.items():
        if name not in ("name", "lr") and value != _ENGINE[f"optimizer.{name}"].default:
            raise InputError(
                f"optimizer.{name} has no effect on the optimizer that the model was compiled "
                "with. Give that the setting in `compile`, or replace it by optimizer.name."
            )


SPEC = TaskSpec(keys=KEYS, rules=(_check_optimizer_keys,), derive=_tower_size)
