"""A task's `serve` as a self-contained TensorFlow function."""

from typing import Any

import tensorflow as tf

from tftrain.engine.inference.restored import RestoredModel
from tftrain.engine.network import needed_inputs, specs_of
from tftrain.task import Arrays, Tensors


class Serving:
    """It drops outputs that only repeat an input, such as labels, and then the unused inputs."""

    def __init__(self, trained: RestoredModel) -> None:
        self.trained = trained
        self._all_inputs = example = trained.task.serving_example()
        self.model = trained.model()
        traced = self.traced_with(self.model)
        used = needed_inputs(traced)
        self.example = {name: x for name, x in example.items() if name in used}
        self.expected = self.run(traced)

    def traced_with(self, model: Any) -> Any:
        """The function of this model, with the model's own variables."""
        function = tf.function(lambda inputs: self._serve(model, inputs), autograph=False)
        return function.get_concrete_function(specs_of(self._all_inputs))

    def run(self, traced: Any) -> Arrays:
        outputs = traced({name: tf.constant(x) for name, x in self._all_inputs.items()})
        return {name: x.numpy() for name, x in outputs.items()}

    def signature(self, weights: Tensors, batch: int | None) -> Any:
        """The function of named inputs, with these weights."""

        def serve(**inputs: tf.Tensor) -> Tensors:
            rows = tf.shape(next(iter(inputs.values())))[:1]
            blanks = {
                name: tf.zeros(tf.concat([rows, tf.constant(x.shape[1:], tf.int32)], 0), x.dtype)
                for name, x in self._all_inputs.items()
                if name not in inputs
            }
            with self.trained.network.scope(
                {k: tf.convert_to_tensor(x) for k, x in weights.items()}
            ):
                return self._serve(self.model, inputs | blanks)

        specs = {
            k: tf.TensorSpec((batch, *x.shape[1:]), x.dtype, k) for k, x in self.example.items()
        }
        return tf.function(serve, autograph=False).get_concrete_function(**specs)

    def _serve(self, model: Any, inputs: Tensors) -> Tensors:
        outputs = self.trained.task.serve(model, dict(inputs))
        return {k: x for k, x in outputs.items() if not any(x is own for own in inputs.values())}
