"""Gives a task on images or clips the backbone that its config and its weights name."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from typing_extensions import override

from tftrain.config.inherited_keys import replaces
from tftrain.config.key import as_typed
from tftrain.config.loading import Flat, flatten
from tftrain.config.shared_keys import OUR_NETWORKS_KEYS
from tftrain.config.task_spec import keys_of
from tftrain.config.transformer_keys import (
    TRANSFORMER_KEYS,
    TRANSFORMERS,
    VIDEOMAE,
    check_shape,
    with_usual_shape,
)
from tftrain.errors import InputError
from tftrain.models.blocks import Backbone
from tftrain.models.image_nets import ImageBackbone
from tftrain.models.transformer import VisionTransformer
from tftrain.tasks import is_built_in
from tftrain.tasks.common import from_keys, is_users_method
from tftrain.tasks.own_network import TakesOwnNetwork
from tftrain.weights.architectures import keys_of_run
from tftrain.weights.sources import transformer_in

_NAME = "model.name"
_METHODS_THAT_SEE_PIXELS = ("open_split", "losses", "losses_from_outputs", "predict")


class TakesBackbone(TakesOwnNetwork):
    """A built-in task that takes a ResNet, a transformer or a user's network alike."""

    def _backbone(self, input_shape: Sequence[int], *, needs_maps: bool = True) -> Backbone:
        """Returns the backbone for examples of this shape. A 3D ResNet is the video task's own.

        Without `needs_maps`, it may give "pool" alone.
        """
        model = self.config.model
        if self._has_own_network:
            return self._own_backbone(input_shape)
        if model.name == "small_cnn" and model.stochastic_depth:
            raise InputError("small_cnn has no residual branches. Set model.stochastic_depth=0.")
        if model.name not in TRANSFORMERS:
            network = from_keys(ImageBackbone, model)
            if unused := self._unused_keys(vars(network)):
                self._network_description = f"{model.name}{unused}"
            return network
        values = with_usual_shape(model.name, self._stated_shape())
        shape = {name.removeprefix("transformer."): value for name, value in values.items()}
        transformer = VisionTransformer(
            name=model.name, stochastic_depth=model.stochastic_depth, gives_map=needs_maps, **shape
        )
        check_shape(transformer, self.config.data, takes_clips=model.name == VIDEOMAE)
        self._network_description = transformer.describe() + self._unused_keys(["stochastic_depth"])
        return transformer

    @override
    def _keys_from_weights(self, source: str, stored: Mapping[str, Any] | None) -> Flat:
        if self._has_own_network or replaces(type(self), "build_model"):
            return {}
        name = self.config.model.name
        stated = self._stated_shape()
        if stored is not None:  # So a resume needs neither the hub nor the file.
            found = keys_of_run(stored)
            if not source and found.get(_NAME) != name:
                found = {}
        else:
            found = transformer_in(source) if source else {}
            self._check_source(found, stated, source)
        name = found.pop(_NAME, name)
        if name in TRANSFORMERS:
            return {_NAME: name, **with_usual_shape(name, found | stated)}
        if stated and is_built_in(self.config.task):  # A user's task may read them itself.
            raise InputError(
                f"{next(iter(stated))} has no effect with model.name={name}. Set it to auto, or "
                "set model.name=vit."
            )
        return {}

    @override
    def _feature_obstacle(self) -> str:
        train = self.config.train
        for method in _METHODS_THAT_SEE_PIXELS:
            if is_users_method(self, method):
                return f"{type(self).__name__}.{method} may need the pixels"
        if not train.cache_features:
            return "train.cache_features is off"
        if not self.config.data.views:
            return "data.views is 0, so each example is augmented anew"
        if train.get("mixup") or train.get("cutmix"):
            return "mixup and CutMix change the pixels at each step"
        return ""

    def _unused_keys(self, used: Collection[str]) -> str:
        """Names, for the plan, the keys that are set and that shape only other networks."""
        values = flatten(self.config)
        keys = keys_of(self.config.task)
        unused = [
            f"{name}={as_typed(values[name])}"
            for name in OUR_NETWORKS_KEYS
            if name in keys
            and values[name] != keys[name].default
            and name.removeprefix("model.") not in used
        ]
        return f"; not used: {', '.join(unused)}" if unused else ""

    def _stated_shape(self) -> Flat:
        """The `transformer.*` keys that are not auto."""
        values = flatten(self.config)
        names = (key.name for key in TRANSFORMER_KEYS)
        return {name: values[name] for name in names if values.get(name) is not None}

    def _check_source(self, found: Flat, stated: Flat, source: str) -> None:
        """Refuses a transformer that the task cannot take, or that the keys contradict."""
        if not found:
            return
        keys = keys_of(self.config.task)
        if found[_NAME] not in keys[_NAME].choices:
            raise InputError(
                f"{source} holds {found[_NAME]}, which takes clips. Use it in the video task, or "
                "choose ViT or DINOv2."
            )
        for name, value in found.items():
            try:
                found[name] = keys[name].check(value)
            except InputError as error:
                raise InputError(f"The config.json of {source} cannot be used: {error}") from None
        for name, value in stated.items():
            # The first blocks alone are a network too, and any tokens may be pooled.
            is_free = name == "transformer.pool" or (
                name == "transformer.depth" and value < found[name]
            )
            if value != found.get(name, value) and not is_free:
                raise InputError(
                    f"{name} is {as_typed(value)}, but {source} has {as_typed(found[name])}. Set "
                    "it to auto."
                )
