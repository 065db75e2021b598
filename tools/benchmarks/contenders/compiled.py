"""Both sides of the race of `api.fit` against `model.fit`: one stock model, and the same arrays."""

import math
import tempfile

import keras
import numpy as np

from benchmarks import workloads
from benchmarks.contenders.untuned import untuned
from benchmarks.workloads import Result

_TRAINING_EXAMPLES = 60_000
_EVALUATION_EXAMPLES = 10_000
_EVALUATION_BATCH = 512
_IMAGE_SHAPE = (28, 28, 1)
_CLASSES = 10
_BATCH_SIZE_AND_EPOCHS = {"dense": (32, 5), "convolutional": (128, 2)}


def with_keras(
    network: str, *, xla: bool | str, steps_per_call: int, as_dataset: bool = False
) -> Result:
    """Times a whole call of `model.fit`, with its tracing and an evaluation after each epoch."""
    model = _compiled(network, jit_compile=xla, steps_per_execution=steps_per_call)
    batch_size, epochs = _BATCH_SIZE_AND_EPOCHS[network]
    train = _examples(_TRAINING_EXAMPLES)
    held_out = _examples(_EVALUATION_EXAMPLES)

    def fit() -> None:
        if as_dataset:
            batches = untuned(train, batch_size)
            validation = untuned(held_out, _EVALUATION_BATCH)
            model.fit(batches, epochs=epochs, verbose=0, shuffle=False, validation_data=validation)
        else:
            model.fit(*train, batch_size, epochs, verbose=0, validation_data=held_out)

    return {"seconds": [workloads.seconds(fit)]}


def with_tftrain(network: str, *, in_one_tower: bool) -> Result:
    """Times a whole call of `api.fit`, which also writes its checkpoints, records and events."""
    from tftrain import api

    model = _compiled(network)
    batch_size, epochs = _BATCH_SIZE_AND_EPOCHS[network]
    train = _examples(_TRAINING_EXAMPLES)
    held_out = _examples(_EVALUATION_EXAMPLES)
    overrides = {"train.batch_size": batch_size, "train.epochs": epochs}
    if in_one_tower:  # This is the very computation of `model.fit`.
        overrides["train.tower_size"] = batch_size

    def fit() -> None:
        with tempfile.TemporaryDirectory() as workdir:
            record = api.fit(model, train, held_out, workdir=workdir, overrides=overrides)
        assert record["step"] == math.ceil(epochs * _TRAINING_EXAMPLES / batch_size)

    return {"seconds": [workloads.seconds(fit)]}


def _compiled(network: str, **settings: object) -> keras.Model:
    layers = keras.layers
    hidden = [layers.Flatten(), layers.Dense(128, "relu"), layers.Dropout(0.2)]
    if network == "convolutional":
        hidden = []
        for width in (32, 64):
            hidden += [layers.Conv2D(width, 3, activation="relu"), layers.MaxPooling2D()]
        hidden += [layers.Flatten(), layers.Dropout(0.5)]
    model = keras.Sequential(
        [keras.Input(_IMAGE_SHAPE), *hidden, layers.Dense(_CLASSES, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"], **settings)
    return model


def _examples(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The time does not depend on the values, so noise will do."""
    rng = np.random.default_rng(count)
    return rng.random((count, *_IMAGE_SHAPE), np.float32), rng.integers(_CLASSES, size=count)


if __name__ == "__main__":
    workloads.serve(with_keras, with_tftrain)
