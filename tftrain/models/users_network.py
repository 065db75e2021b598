"""A user's Keras network, checked and fitted to the inputs and outputs of a built-in task."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tftrain.console import log
from tftrain.errors import InputError
from tftrain.models.blocks import Tensor, global_average_pool
from tftrain.models.pixels import (
    AUTO,
    FROM_SCRATCH,
    RAW,
    is_untrained,
    published_range,
    scale_pixels,
    scales_itself,
    takes_pixels_as_they_are,
)

_SQUASHING_OPS = ("Softmax", "Sigmoid")
# These leave probabilities as they are, or only pool them.
_PASSING_OPS = ("Identity", "Cast", "Reshape", "Squeeze", "EnsureShape", "Mean")
_MAX_ERROR_CHARACTERS = 300


class UsersNetwork:
    """What the function that `model.name` names has returned. It is a `Backbone`.

    Making one refuses a network that does not fit the task.

    Args:
        network: the model or layer. Its variables get the prefix "backbone/", as ours have.
        reference: the value of `model.name`, for messages.
        input_shape: the shape of one example.
        pixels: the value of `model.pixels`, or None if the inputs are points.
        gets_weights: whether `init.weights` will replace the network's own.

    Attributes:
        pixels: the range that the network gets, which is never "auto".
    """

    name = "own"

    def __init__(
        self,
        network: keras.Layer,
        reference: str,
        input_shape: Sequence[int],
        pixels: str | None,
        *,
        gets_weights: bool,
    ) -> None:
        self._network = network
        self._reference = reference
        self._gets_weights = gets_weights
        self._input_shape = (None, *input_shape)
        self._check_inputs()
        self._check_train_step()
        self._output_shape = self._build()

        traced = self._trace()
        self._check_activation(traced.outputs[0])
        self.pixels = self._settle_pixels(pixels, traced.inputs[0]) if pixels else None
        network.name = "backbone"  # Last, since its own name tells which pixels it expects.

    def __call__(self, inputs: Tensor) -> dict[str, Tensor]:
        """Returns the network's output, pooled, as "pool". Its maps of pixels are "stage1"."""
        if len(self._output_shape) < 2 or self._output_shape[-1] is None:
            raise self._refusal(
                f"gives {_shape_text(self._output_shape)}. Give a vector or maps for each example, "
                "with a fixed number of channels as the last axis."
            )
        output = self._apply(inputs)
        if len(output.shape) == 2:
            return {"pool": output}
        if self.pixels:
            return {"pool": global_average_pool(output), "stage1": output}
        return {"pool": keras.ops.max(output, axis=tuple(range(1, len(output.shape) - 1)))}

    def features(self, inputs: Tensor, classes: int) -> Tensor:
        """Returns the feature vector for a head of so many classes, unless it has one already."""
        last_layer = _last_layer(self._network)
        is_linear = getattr(last_layer, "activation", None) is keras.activations.linear
        if isinstance(last_layer, keras.layers.Dense) and last_layer.units == classes and is_linear:
            raise self._refusal(
                f"ends in a dense layer of {classes} units, one for each class. If those are the "
                "logits, give the function the argument `classes`. If they are features, for "
                "which a head is added, give the layer an activation or another width."
            )
        return self(inputs)["pool"]

    def logits(self, inputs: Tensor, classes: int) -> Tensor:
        """Returns the output of a whole network, in float32 for the softmax's sake."""
        if self._output_shape[1:] != (classes,):
            raise self._refusal(
                f"gives {_shape_text(self._output_shape)}, but its function asks for `classes`, so "
                f"it must give logits, [batch, {classes}]. End it in keras.layers.Dense(classes). "
                "Or remove that argument, and the output is pooled and gets a head."
            )
        return keras.ops.cast(self._apply(inputs), "float32")

    def describe(self, *, gives_logits: bool) -> str:
        """Says what the network gets and what is made of its output, for the plan."""
        inputs = _shape_text(self._input_shape)
        if self.pixels:
            inputs += f" with model.pixels={self.pixels}"
        if gives_logits:
            use = "the logits"
        elif len(self._output_shape) == 2:
            use = "the features"
        else:
            use = f"whose {'mean' if self.pixels else 'maximum'} is the features"
        return f"{self._reference} maps {inputs} to {_shape_text(self._output_shape)}, {use}"

    def _apply(self, inputs: Tensor) -> Tensor:
        if self.pixels:
            inputs = scale_pixels(inputs, self.pixels)
        return keras.tree.flatten(self._network(inputs))[0]

    def _check_inputs(self) -> None:
        given = _shape_text(self._input_shape)
        declared = getattr(self._network, "inputs", None) or []  # A subclassed model has none.
        if len(declared) > 1:
            raise self._refusal(f"has {len(declared)} inputs, and must have one, of {given}.")
        for tensor in declared:
            if not tf.TensorShape(self._input_shape).is_subtype_of(tf.TensorShape(tensor.shape)):
                raise self._refusal(
                    f"takes {_shape_text(tensor.shape)}, but the task gives {given}. Build it for "
                    "the function's argument `input_shape`, or change the data.* keys that set "
                    "the size."
                )

    def _check_train_step(self) -> None:
        train_step = getattr(type(self._network), "train_step", keras.Model.train_step)
        if train_step is not keras.Model.train_step:
            raise self._refusal(
                "has a train_step of its own, which would never run. Remove it, and put its "
                "losses into a subclass of the task."
            )

    def _build(self) -> tuple[int | None, ...]:
        """Makes any weights that wait for a first call, and returns the output's shape."""
        try:
            outputs = keras.tree.flatten(self._network(keras.Input(self._input_shape[1:])))
        except (ValueError, TypeError, RuntimeError, tf.errors.OpError) as error:
            raise self._refusal(
                f"cannot be called on {_shape_text(self._input_shape)}: {_summary(error)} Build it "
                "for the function's argument `input_shape`."
            ) from None
        count = sum(isinstance(output, keras.KerasTensor) for output in outputs)
        if count != 1 or len(outputs) != 1:
            raise self._refusal(
                f"has {count} outputs, and must have one. Choose it, as in "
                "keras.Model(network.input, network.outputs[-1])."
            )
        return tuple(outputs[0].shape)

    def _trace(self) -> Any:
        """A graph tells how any network starts and ends, even one that is a subclass."""
        call = tf.function(lambda x: self._network(x, training=False), autograph=False)
        return call.get_concrete_function(tf.TensorSpec((1, *self._input_shape[1:])))

    def _check_activation(self, output: tf.Tensor) -> None:
        op = output.op
        while op.type in _PASSING_OPS:
            op = op.inputs[0].op
        if op.type in _SQUASHING_OPS:
            raise self._refusal(
                f"ends in a {op.type.lower()}, but the losses need logits or features. Remove "
                "that activation. For a model of keras.applications, pass include_top=False."
            )

    def _settle_pixels(self, stated: str, traced_input: tf.Tensor) -> str:
        if scales_itself(traced_input):
            if stated not in (AUTO, RAW):
                raise self._refusal(
                    f"scales its pixels itself, so with model.pixels={stated} they would be "
                    f"scaled twice. Set model.pixels={RAW}."
                )
            return RAW
        published = published_range(self._network, traced_input)
        if stated != AUTO:
            if published not in (None, stated):  # That harms only the published weights.
                log.warning(
                    f"model.pixels is {stated}, but the published weights of the network of "
                    f"{self._reference} need model.pixels={published}. Set that if you use them."
                )
            return stated
        if published:
            return published
        is_new = is_untrained(self._network) and not self._gets_weights
        if is_new and takes_pixels_as_they_are(traced_input):
            return FROM_SCRATCH
        raise self._refusal(
            "does not show which pixels it expects. Set model.pixels to what its weights were "
            "trained on: raw (0 to 255), unit (0 to 1), or tf, torch or caffe, the modes of "
            f"Keras's preprocess_input. To train from scratch, set model.pixels={FROM_SCRATCH}."
        )

    def _refusal(self, complaint: str) -> InputError:
        return InputError(f"model.name is {self._reference}, whose network {complaint}")


def _last_layer(network: keras.Layer) -> keras.Layer:
    """Looks into models that list their layers in order, which a subclass need not do."""
    while getattr(network, "outputs", None):
        network = network.layers[-1]
    return network


def _shape_text(shape: Sequence[int | None]) -> str:
    sizes = ["any" if size is None else str(size) for size in shape[1:]]
    batch = "batch" if not shape or shape[0] is None else f"a batch of {shape[0]}"
    return f"[{', '.join([batch, *sizes])}]"


def _summary(error: Exception) -> str:
    """Keras wraps an error's own text in paragraphs about the call, and marks it as bold."""
    text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    return " ".join(text.split())[:_MAX_ERROR_CHARACTERS].rstrip(".") + "."
