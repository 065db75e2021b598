"""What a run keeps of its model and examples, so that the commands need none of the user's code."""

import dataclasses
import json
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import keras

from tftrain import internals
from tftrain.console import log
from tftrain.errors import InputError
from tftrain.rundir import files
from tftrain.tasks.fit.examples import Form
from tftrain.weights.names import named_layers

_FORM = "examples.json"
_MODEL = "model.keras"
_NAME_THE_MODEL = "Name a function that returns it, with --config.model.name=module:function."
_REGISTER = (
    "If it has classes or functions of yours, put @keras.saving.register_keras_serializable() on "
    "them, and import them first."
)


def store(folder: Path, form: Form, model: keras.Model | None) -> None:
    """Writes the form of the examples, and the model unless a function can build it again."""
    with files.writing(folder):
        folder.mkdir(exist_ok=True)
        files.write_versioned(folder / _FORM, dataclasses.asdict(form))
        if model:
            _store_model(model, folder / _MODEL)


def read_form(folder: Path) -> Form:
    """Returns the form of the run's training examples."""
    try:
        return Form.from_json(files.read_versioned(folder / _FORM))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / _FORM} is missing or damaged ({error}). Start the run's trainer again, "
            "which writes it anew."
        ) from None


def read_model(folder: Path, *, compiled: bool) -> keras.Model:
    """Returns the run's model, whose weights the caller replaces with a checkpoint's."""
    path = folder / _MODEL
    if not path.is_file():
        raise InputError(f"The run could not store its model in {path}. {_NAME_THE_MODEL}")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipping variable loading for optimizer")
            return keras.saving.load_model(path, _imported_classes(path), compile=compiled)
    except Exception as error:  # It runs the user's own `from_config`.
        raise InputError(
            f"Keras cannot rebuild the model from {path}: {_first_sentence(error)}. "
            f"{_NAME_THE_MODEL} {_REGISTER}"
        ) from error


def _store_model(model: keras.Model, path: Path) -> None:
    partial = path.with_name(f".partial-{path.name}")
    try:
        # The checkpoints hold the optimizer's slots, which would triple the size.
        with internals.replaced_optimizer(model, None), warnings.catch_warnings(action="ignore"):
            model.save(partial)
    except OSError:
        raise
    except Exception as error:
        partial.unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        log.warning(
            f"Keras cannot save this model: {_first_sentence(error)}. It trains and resumes all "
            "the same, but predict and export will need model.name=module:function."
        )
        return
    if any(isinstance(layer, keras.layers.Lambda) for layer in named_layers(model).values()):
        log.warning(
            "Keras does not load the code of a Lambda layer from a file, so predict and export may "
            "need model.name=module:function."
        )
    files.sync(partial)
    partial.replace(path)


def _imported_classes(path: Path) -> dict[str, Any]:
    """Finds the model's unregistered classes, among the modules that have been imported already.

    Nothing is imported, and only Keras's kinds of class are taken, so a file cannot run code.
    """
    found = {}
    kinds = (
        keras.Layer,
        keras.Loss,
        keras.Metric,
        keras.Initializer,
        keras.Regularizer,
        keras.Optimizer,
        keras.constraints.Constraint,
        keras.optimizers.schedules.LearningRateSchedule,
    )

    def look_up(fields: dict[str, Any]) -> dict[str, Any]:
        module = str(fields.get("module") or "__main__")
        name = str(fields.get("class_name"))
        value = getattr(sys.modules.get(module), name, None)
        if isinstance(value, type) and issubclass(value, kinds) and not module.startswith("keras."):
            found[name] = value
        return fields

    with zipfile.ZipFile(path) as archive:
        json.loads(archive.read("config.json"), object_hook=look_up)
    return found


def _first_sentence(error: Exception) -> str:
    """Keras wraps the cause in an error for each layer around it, with that layer's config."""
    while error.__context__ and isinstance(error.__context__, Exception):
        error = error.__context__
    return " ".join(str(error).split()).partition(". ")[0].removesuffix(".")
