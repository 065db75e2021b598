"""What a compiled model says of its training, and what in it a run cannot honour."""

import inspect
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.optimizers.schedules import LearningRateSchedule

from tftrain import internals
from tftrain.errors import InputError
from tftrain.tasks.fit.examples import Form, Parts, leaves_of
from tftrain.weights.names import named_layers

_OWN_STEPS = {
    "train_step": "Alternating optimizers, as in a GAN, are not supported.",
    "test_step": "",
}


def check_compiled(model: object, source: str) -> None:
    """Refuses what is no compiled model, and one that takes its steps in its own way."""
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise InputError(f"{source} is a {kind}. It must be a compiled model of Keras 3.")
    for method, remark in _OWN_STEPS.items():
        if _overrides(model, method):
            raise InputError(
                f"{type(model).__name__} has its own {method}, which a run would not call. Move "
                f"what it adds into compute_loss or compute_metrics. {remark}".strip()
            )
    if keras.config.floatx() == "float64":
        raise InputError(
            "Keras is set to float64, and a run holds its examples and gradients in float32. Scale "
            "the data beforehand if it needs more digits, and leave floatx at float32."
        )
    if not model.compiled or model.optimizer is None:
        raise InputError(f"{source} is not compiled. Call model.compile(optimizer, loss) first.")


def forward(model: keras.Model, x: Any, *, training: bool) -> Any:
    """Calls the model. Keras hands `training` on to its layers, even if `call` does not take it."""
    return model(x, training=training)


def predicted(model: keras.Model, x: Any) -> Any:
    """Returns what `model.predict` does for one batch."""
    if _overrides(model, "predict_step"):
        return model.predict_step(x if keras.ops.is_tensor(x) else (x,))
    return forward(model, x, training=False)


def total_loss(model: keras.Model, parts: Parts, outputs: Any, *, training: bool) -> tf.Tensor:
    """Returns the loss that `model.fit` minimises, and updates the compiled metrics."""
    x, y, sample_weight = parts
    takes_training = "training" in inspect.signature(model.compute_loss).parameters
    mode = {"training": training} if takes_training else {}
    loss = model.compute_loss(x, y, outputs, sample_weight, **mode)
    internals.loss_tracker(model).reset_state()  # Its result is read next, and then dropped.
    model.compute_metrics(x, y, outputs, sample_weight=sample_weight)
    return loss


def build_for(model: keras.Model, form: Form, rows: int, *, with_loss: bool) -> bool:
    """Makes all of the model's weights and metrics, by a pass over zeros that changes none.

    Returns:
        Whether the loss may grow with the size of the batch.
    """
    parts = form.parts({name: tf.constant(array) for name, array in form.zeros(rows).items()})
    _check_ranks(model, form)
    try:
        if not all(layer.built for layer in named_layers(model).values()):
            with keras.StatelessScope():  # Regularizers cannot read the weights that it makes.
                forward(model, parts.x, training=False)
        values = [(variable, variable.value) for variable in model.variables]
        with keras.StatelessScope(values, collect_losses=True) as scope:
            outputs = forward(model, parts.x, training=False)
            loss = total_loss(model, parts, outputs, training=False) if with_loss else 0.0
    except Exception as error:  # Keras fails in many ways, and the cause stays in the traceback.
        hint = ""
        if isinstance(parts.x, dict):
            hint = "If each is a dict with further entries, name the inputs by data.x_columns.\n"
        if parts.y is None and with_loss:
            hint = "They have no y. If each is a dict, name its targets by data.y_columns.\n"
        raise InputError(
            f"The model, as it was compiled, cannot take these examples: {form}.\n{hint}"
            f"For a batch of {rows}, Keras says: {error}"
        ) from error
    if np.ndim(loss):
        raise InputError(
            f"The compiled loss has the shape {np.shape(loss)}. Give it a reduction, so that "
            "it is one number for a batch."
        )
    is_summed = any(loss.reduction == "sum" for loss, _ in internals.compiled_losses(model))
    return is_summed or bool(scope.losses) or _overrides(model, "compute_loss")


def drop_numbers_of_metrics(model: keras.Model) -> None:
    """Renames auc_1 to auc. Keras's number counts all that the process has made before."""
    for metric in internals.given_metrics(model):
        metric.name = internals.given_layer_name(metric) or internals.default_layer_name(metric)


def compute_in_float32(model: keras.Model) -> None:
    """Takes mixed precision off the layers."""
    for layer in named_layers(model).values():
        if layer.dtype_policy.name.startswith("mixed_"):
            layer.dtype_policy = "float32"


def precision_of(model: keras.Model) -> str:
    """Returns the narrowest type that any layer computes in, as a value of `train.precision`."""
    types = {layer.compute_dtype for layer in named_layers(model).values()}
    return next((name for name in ("float16", "bfloat16") if name in types), "float32")


def inner_optimizer(model: keras.Model) -> keras.Optimizer:
    """Returns the compiled optimizer, without the loss scaling that `compile` may have added."""
    optimizer = model.optimizer
    is_wrapped = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if is_wrapped else optimizer


def schedule_of(optimizer: keras.Optimizer) -> LearningRateSchedule | None:
    """Returns the optimizer's learning-rate schedule, if it has one."""
    rate = internals.given_rate(optimizer)
    return rate if isinstance(rate, LearningRateSchedule) else None


def first_rate(optimizer: keras.Optimizer) -> float:
    """Returns an optimizer's rate as it was typed, or 1 for one that only holds others."""
    if isinstance(optimizer, keras.optimizers.MultiOptimizer):
        return 1.0
    schedule = schedule_of(optimizer)
    rate = schedule(tf.constant(0, tf.int64)) if schedule else optimizer.learning_rate
    return float(str(np.float32(float(rate))))


def _check_ranks(model: keras.Model, form: Form) -> None:
    """Refuses examples that are batches, which some models would take without complaint."""
    names = leaves_of(form.names.x)
    inputs = getattr(model, "inputs", None) if model.built else None
    if not inputs or len(inputs) > 1 or len(names) > 1:
        return
    shape = form.entries[names[0]].shape
    wanted = tf.TensorShape(inputs[0].shape[1:])
    if len(shape) > wanted.rank and wanted.is_compatible_with(shape[1:]) and shape[-1] != 1:
        raise InputError(
            f"Each example has the shape {list(shape)}, and the model takes {wanted.as_list()}. "
            "So they seem to be batches. Pass single examples, as dataset.unbatch() gives them, "
            "since the run makes its own batches."
        )


def _overrides(model: keras.Model, method: str) -> bool:
    is_stock = getattr(type(model), method) is getattr(keras.Model, method)
    return method in vars(model) or not is_stock
