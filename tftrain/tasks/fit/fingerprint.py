"""A model's layers, losses and optimizer as text, by which a resume notices a change.

The text must be the same in every process, and under a later Keras.
"""

import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import keras

from tftrain import internals
from tftrain.tasks.fit.compiled import first_rate, schedule_of
from tftrain.weights.names import named_layers

_DIGEST_LENGTH = 12  # Hexadecimal digits.
_PLAIN_TYPES = (bool, int, float, str, type(None))
_PENALTIES = ("_regularizer", "_constraint")  # How the names of such settings end.


def digest_layers(model: keras.Model) -> str:
    """Returns text that changes with a layer's class, settings, inputs, words or freezing."""
    lines = []
    for path, layer in named_layers(model).items():
        facts = (_describe(layer), layer.compute_dtype, layer.trainable, _vocabulary(layer))
        lines.append(f"{path} {facts} {_wiring(layer)}")
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:_DIGEST_LENGTH]


def describe_losses(model: keras.Model) -> str:
    """Returns the compiled losses, such as "0.5 * Huber(delta=2.0) + mean_squared_error"."""
    terms = []
    for loss, weight in internals.compiled_losses(model):
        term = _describe(loss)
        if type(loss).__name__ == "LossFunctionWrapper":
            term = getattr(loss.fn, "__name__", type(loss.fn).__name__)
        terms.append(term if weight is None else f"{float(weight):g} * {term}")
    return " + ".join(terms)


def describe_optimizer(optimizer: keras.Optimizer, *, with_rate: bool = False) -> str:
    """Returns an optimizer as it could be typed. A plain rate is `optimizer.lr`, and left out."""
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return ", ".join(describe_optimizer(each, with_rate=True) for each in optimizer.optimizers)
    text = _describe(optimizer, leave_out="learning_rate")
    schedule = schedule_of(optimizer)
    if schedule:
        return f"{text} with {_describe(schedule)}"
    return f"{text} at {first_rate(optimizer):g}" if with_rate else text


def _vocabulary(layer: keras.Layer) -> list[str]:
    """It is in no checkpoint, and a script that adapts it anew may get another."""
    is_lookup = isinstance(layer, keras.layers.StringLookup | keras.layers.IntegerLookup)
    return list(map(str, layer.get_vocabulary())) if is_lookup else []


def _describe(owner: Any, leave_out: str = "") -> str:
    """Returns a class with those of its plain settings that are not at their defaults.

    So a setting that a later Keras adds is no change. Names and seeds are none either, since they
    vary with what else a process has built.
    """
    defaults = _defaults_of(type(owner))
    arguments = []
    for name, value in sorted(_settings_of(owner).items()):
        if name not in defaults or name in ("name", "seed", "dtype", leave_out):
            continue
        if name.endswith(_PENALTIES) and isinstance(value, dict):
            arguments.append(f"{name}={value['class_name']}{_plain(value['config'], {})}")
        elif _is_plain(value) and value != defaults[name]:
            arguments.append(f"{name}={value!r}")
    return f"{type(owner).__name__}({', '.join(arguments)})"


def _wiring(layer: keras.Layer) -> list[Any]:
    """Returns what each operation of a functional model takes, by the others' numbers."""
    settings = _settings_of(layer) if isinstance(layer, keras.Function) else {}
    entries = settings.get("layers", [])
    numbers = {entry["name"]: number for number, entry in enumerate(entries)}
    return [(entry["class_name"], _plain(entry["inbound_nodes"], numbers)) for entry in entries]


def _plain(value: Any, numbers: Mapping[str, int]) -> Any:
    """Returns a part of a config without what is unset, and with a number for each tensor."""
    if isinstance(value, dict) and "keras_history" in value:
        name, *position = value["keras_history"]
        return [numbers[name], *position]
    if isinstance(value, dict):
        items = sorted((key, item) for key, item in value.items() if item is not None)
        return {key: _plain(item, numbers) for key, item in items if key != "name"}
    if isinstance(value, list | tuple):
        return [_plain(item, numbers) for item in value]
    return value if isinstance(value, _PLAIN_TYPES) else type(value).__name__


def _settings_of(owner: Any) -> dict[str, Any]:
    try:
        return owner.get_config()
    except Exception:  # A user's class need not have a config.
        return {}


def _defaults_of(kind: type) -> Mapping[str, Any]:
    defaults: dict[str, Any] = {}
    for base in reversed(kind.__mro__[:-1]):
        parameters = inspect.signature(base.__init__).parameters  # type: ignore[misc]
        defaults |= {name: parameter.default for name, parameter in parameters.items()}
    return defaults


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, _PLAIN_TYPES)
