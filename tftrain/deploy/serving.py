"""A task's `serve` as a self-contained TensorFlow function."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tftrain.engine import eager
from tftrain.engine.inference.restored import RestoredModel
from tftrain.engine.network import needed_inputs, specs_of
from tftrain.layers import placement
from tftrain.task import Arrays, Tensors
from tftrain.tasks.common import is_users_method

DEFAULT_SIGNATURE = "serving_default"
ANY_SIZE_SIGNATURE = "any_size"

# If a user's subclass has its own of one of these, we cannot say what becomes of a file.
_METHODS_THAT_PREPROCESS = (
    "open_inputs",
    "open_split",
    "predict",
    "probabilities",
    "serve",
    "serving_example",
)


class Serving:
    """What an export must compute, and an example to test it on.

    Outputs that only repeat an input, such as labels, are dropped, and then the unused inputs.

    Attributes:
        restored: The run's task, network and weights.
        model: The Keras model, which holds those weights.
        example: A batch of the inputs that the export takes.
        expected: The live model's outputs for that batch.
        preprocessing: How files become those inputs, if that is known.
        any_size: The second signature of a SavedModel, if the task has one.
    """

    def __init__(self, restored: RestoredModel) -> None:
        self.restored = restored
        task = restored.task
        self._all_inputs = task.serving_example()
        self.model = restored.model()
        traced = self._trace(self.model)
        used = needed_inputs(traced)
        self.example = {name: array for name, array in self._all_inputs.items() if name in used}
        self.expected = as_arrays(traced(as_tensors(self._all_inputs)))
        methods = (name for name in _METHODS_THAT_PREPROCESS if hasattr(type(task), name))
        is_known = not any(is_users_method(task, name) for name in methods)
        self.preprocessing = task._preprocessing() if is_known else None
        self.any_size = self.preprocessing.any_size if self.preprocessing else None

    def outputs_of(self, model: keras.Model) -> Arrays:
        """Serves the example with another copy of the model, which holds its own weights."""
        return as_arrays(self._trace(model)(as_tensors(self._all_inputs)))

    def function(self, weights: Tensors) -> Any:
        """Returns the function of named inputs, which holds only standard operations."""

        def serve(**inputs: tf.Tensor) -> Tensors:
            tensors = {name: tf.convert_to_tensor(weight) for name, weight in weights.items()}
            with self.restored.network.scope(tensors), placement.exporting():
                return self._serve(self.model, inputs | self._unused_inputs(inputs))

        return tf.function(serve, autograph=False)

    def specs(self, batch_size: int | None) -> dict[str, tf.TensorSpec]:
        """Returns the types and shapes of the inputs. A batch size of None allows any."""
        shapes = {name: array.shape[1:] for name, array in self.example.items()}
        return _batch_specs(self.example, shapes, batch_size)

    def signature(self, weights: Tensors, *, batch_size: int | None) -> Any:
        """Returns the traced `function`."""
        return self.function(weights).get_concrete_function(**self.specs(batch_size))

    def any_size_signature(self, signature: Any) -> Any:
        """Returns `any_size` as a traced function, which calls `signature`."""
        any_size = self.any_size
        assert any_size

        def serve(**inputs: tf.Tensor) -> Tensors:
            return any_size.serve(lambda prepared: signature(**prepared), inputs)

        specs = _batch_specs(any_size.example, any_size.shapes, batch_size=None)
        return tf.function(serve, autograph=False).get_concrete_function(**specs)

    def _unused_inputs(self, inputs: Tensors) -> Tensors:
        """Returns zeros for the inputs that the task looks up, but that no output depends on."""
        rows = tf.shape(next(iter(inputs.values())))[:1]
        zeros = {}
        for name, array in self._all_inputs.items():
            if name not in inputs:
                shape = tf.concat([rows, tf.constant(array.shape[1:], tf.int32)], 0)
                zeros[name] = tf.zeros(shape, array.dtype)
        return zeros

    def _trace(self, model: keras.Model) -> Any:
        function = tf.function(lambda inputs: self._serve(model, inputs), autograph=False)
        with eager.explained("An export is a graph, so use TensorFlow's operations there."):
            return function.get_concrete_function(specs_of(self._all_inputs))

    def _serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        outputs = self.restored.task.serve(model, dict(inputs))
        input_ids = {id(tensor) for tensor in inputs.values()}
        return {name: tensor for name, tensor in outputs.items() if id(tensor) not in input_ids}


def _batch_specs(
    example: Arrays, shapes: Mapping[str, tuple[int | None, ...]], batch_size: int | None
) -> dict[str, tf.TensorSpec]:
    return {
        name: tf.TensorSpec((batch_size, *shapes[name]), array.dtype, name)
        for name, array in example.items()
    }


def as_tensors(arrays: Arrays) -> Tensors:
    """Converts named arrays to tensors."""
    return {name: tf.constant(array) for name, array in arrays.items()}


def as_arrays(tensors: Tensors) -> Arrays:
    """Converts named tensors to arrays."""
    return {name: tensor.numpy() for name, tensor in tensors.items()}
