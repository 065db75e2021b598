"""Calls the function that `model.name` names, and makes a task's model of what it returns."""

import functools
import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import keras
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.config.key import as_typed
from tftrain.config.loading import flatten
from tftrain.config.shared_keys import OUR_NETWORKS_KEYS, PIXEL_RANGE_KEY
from tftrain.config.task_spec import keys_of
from tftrain.errors import InputError, suggestion
from tftrain.models.blocks import as_features, classifier
from tftrain.models.users_network import UsersNetwork
from tftrain.references import find_callable
from tftrain.task import Task
from tftrain.tasks import network_reference

_ARGUMENTS = ("input_shape", "classes", "config")

_FUNCTION_FOR_APPLICATION = """
    import keras

    def build(input_shape):
        return keras.applications.{name}(include_top=False, weights=None, input_shape=input_shape)
"""


class TakesOwnNetwork(Task):
    """A built-in task whose `model.name` may name a function. It notes what was made of that."""

    _settled_pixels: str | None = None
    _network_description = ""

    @property
    def _has_own_network(self) -> bool:
        return bool(network_reference(self.config))

    def _own_classifier(self, input_name: str, input_shape: Sequence[int]) -> keras.Model:
        """Builds a model from inputs to logits, with a head of ours unless the network has one."""
        classes = len(self.classes)
        dropout = self.config.model.dropout
        function = _NetworkFunction(self.config)
        gives_logits = "classes" in function.arguments
        network = function.call(input_shape, classes)
        self._note(network, gives_logits=gives_logits)

        inputs = keras.Input(input_shape, name=input_name)
        if gives_logits:
            logits = network.logits(inputs, classes)
        else:
            logits = classifier(as_features(network.features(inputs, classes)), classes, dropout)
        if gives_logits and dropout and "config" not in function.arguments:
            self._network_description += f"; model.dropout={as_typed(dropout)} is not used"
        return keras.Model(inputs, logits, name=network.name)

    def _own_backbone(self, input_shape: Sequence[int]) -> UsersNetwork:
        """Returns the network for a task that has no use for logits."""
        function = _NetworkFunction(self.config)
        if "classes" in function.arguments:
            raise function.refusal(
                "which asks for `classes`, but this task needs features and adds its own heads. "
                "Remove that argument, and the network's last layer."
            )
        network = function.call(input_shape, classes=0)
        self._note(network, gives_logits=False)
        return network

    def _note(self, network: UsersNetwork, *, gives_logits: bool) -> None:
        self._settled_pixels = network.pixels
        self._network_description = network.describe(gives_logits=gives_logits)

    @override
    def _keys_from_data(self) -> dict[str, Any]:
        """The run stores what "auto" came to, so that no later version can read it otherwise."""
        return {PIXEL_RANGE_KEY.name: self._settled_pixels} if self._settled_pixels else {}

    @override
    def _lines_for_plan(self) -> Sequence[str]:
        return [f"Network: {self._network_description}"] if self._network_description else []


class _NetworkFunction:
    """The function that `model.name` names. Making one checks all that needs no call."""

    def __init__(self, config: ConfigDict) -> None:
        self._config = config
        self._reference = config.model.name
        self._function = find_callable(self._reference, "model.name")
        self._check_kind()
        self.arguments = self._asked_for()
        if "config" not in self.arguments:
            self._refuse_our_networks_keys()

    def call(self, input_shape: Sequence[int], classes: int) -> UsersNetwork:
        """Calls the function with the arguments that it asks for."""
        offered = {"input_shape": tuple(input_shape), "classes": classes, "config": self._config}
        try:
            network = self._function(**{name: offered[name] for name in self.arguments})
        except ValueError as error:  # How Keras refuses a size. Other faults keep their traceback.
            raise self.refusal(
                f"which failed{_location(error)} for inputs of {tuple(input_shape)}: "
                + " ".join(str(error).split())
            ) from None
        if not isinstance(network, keras.Layer):
            returned = "nothing" if network is None else f"a {type(network).__name__}"
            raise self.refusal(
                f"which returned {returned}. Return a Keras model, such as "
                "keras.Model(inputs, outputs)."
            )
        pixels = self._config.model.get("pixels")  # The task on points has no such key.
        gets_weights = bool(self._config.init.weights)
        return UsersNetwork(
            network, self._reference, input_shape, pixels, gets_weights=gets_weights
        )

    def refusal(self, complaint: str) -> InputError:
        """Returns the error that names the key, and goes on with the complaint."""
        return InputError(f"model.name is {self._reference}, {complaint}")

    def _check_kind(self) -> None:
        if isinstance(self._function, keras.Layer):
            raise self.refusal(
                "which is a model. Name a function that builds one, so that the run's seed "
                "gives its weights."
            )
        inner = _without_partial(self._function)
        if str(getattr(inner, "__module__", "")).startswith("keras.src.applications"):
            raise self.refusal(
                "which by default downloads weights and ends in a softmax over 1,000 classes. Save "
                "this as my_network.py, and set model.name=my_network:build.\n"
                + _FUNCTION_FOR_APPLICATION.format(name=inner.__name__)
            )

    def _asked_for(self) -> list[str]:
        names = []
        for name, parameter in inspect.signature(self._function).parameters.items():
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if name in _ARGUMENTS and parameter.kind != parameter.POSITIONAL_ONLY:
                names.append(name)
            elif parameter.default is parameter.empty:
                hint = "" if name in _ARGUMENTS else suggestion(name, _ARGUMENTS)
                raise self.refusal(
                    f"which needs the argument `{name}`. It can get only `input_shape`, `classes` "
                    f"and `config`, by name.{hint}"
                )
        return names

    def _refuse_our_networks_keys(self) -> None:
        keys = keys_of(self._config.task)
        values = flatten(self._config)
        changed = [
            f"{name}={as_typed(keys[name].default)}"
            for name in OUR_NETWORKS_KEYS
            if name in keys and values.get(name, keys[name].default) != keys[name].default
        ]
        if changed:
            raise self.refusal(
                "so the keys that shape tftrain's own networks would have no effect. Leave them "
                f"at {', '.join(changed)}, or give the function the argument `config` to read them."
            )


def _without_partial(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, functools.partial) else function


def _location(error: Exception) -> str:
    """Names the line of the user's function, which is the frame below the one that called it."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    return f" at {frames[0].filename}, line {frames[0].lineno}," if frames else ""
