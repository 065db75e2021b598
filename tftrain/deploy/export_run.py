"""The work of `export` and `api.export`. TensorFlow loads only once the paths have passed."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path

from tftrain import config, tasks
from tftrain.errors import InputError
from tftrain.rundir import forms
from tftrain.rundir.destination import Destination, inputs_of
from tftrain.rundir.run import RunDir

SUFFIXES = {
    "savedmodel": "",
    "keras": ".keras",
    "safetensors": ".safetensors",
    "litert": ".tflite",
    "onnx": ".onnx",
}
# The modules that a format needs, which the extra of its name installs.
_MODULES = {"onnx": ("tf2onnx", "onnxruntime")}
_OTHER_MODEL_FILES = {"assets.extra", "keras_metadata.pb"}  # In other programs' SavedModels.


def export_run(
    run: RunDir,
    requested_format: str,
    output: str,
    overrides: Mapping[str, str],
    *,
    checkpoint: str,
    overwrite: bool,
) -> Path:
    """Writes a run's model for deployment, and returns where it is.

    Args:
        run: the work directory.
        requested_format: a key of `SUFFIXES`, or nothing to let the output's suffix decide.
        output: a folder for a SavedModel, and a file for the rest.
        overrides: config keys that differ from the run's own, as typed.
        checkpoint: "best", "latest" or a step.
        overwrite: whether to replace a file that tftrain did not write.
    """
    format_name = _chosen_format(requested_format, output)
    # Weights are float32 at any training precision, and every runtime can compute in it.
    resolved = config.resolve_stored(run.read().values, {"train.precision": "float32", **overrides})
    is_folder = format_name == "savedmodel"
    inputs = inputs_of(resolved, run.path)
    destination = Destination(
        output, "--output", is_folder=is_folder, overwrite=overwrite, inputs=inputs
    )
    if is_folder:
        _check_folder(destination)
    else:
        _check_suffix(destination.path, format_name)
        destination.check_replaceable()
        destination.check_replaceable(forms.classes_file(destination.path))
        destination.check_replaceable(forms.description_file(destination.path))
    if not all(map(importlib.util.find_spec, _MODULES.get(format_name, ()))):
        raise InputError(
            f"--format={format_name} needs packages that are not installed. In tftrain's folder, "
            f'run: pip install ".[{format_name}]"'
        )

    tasks.import_tensorflow_for(resolved)
    import tensorflow as tf

    from tftrain.deploy.exporter import export
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.restored import RestoredModel

    claim_devices("cpu")
    # A process that has trained on GPUs cannot hide them, and their TF32 would fail the test.
    with tf.device("CPU:0"):
        export(RestoredModel(tasks.make_task(resolved), run, checkpoint), format_name, destination)
    return destination.path


def _chosen_format(requested: str, output: str) -> str:
    if not requested:
        by_suffix = {suffix: name for name, suffix in SUFFIXES.items()}
        return by_suffix.get(Path(output).suffix, "savedmodel")
    if requested.lower() not in SUFFIXES:
        raise InputError(f"--format must be one of {', '.join(SUFFIXES)}, not {requested!r}.")
    return requested.lower()


def _check_folder(output: Destination) -> None:
    """The whole folder will be replaced, so not even --overwrite takes one that is no model."""
    names = {path.name for path in output.path.glob("*")}
    if not names:
        return
    if "saved_model.pb" not in names or not names <= forms.SAVED_MODEL_FILES | _OTHER_MODEL_FILES:
        raise InputError(f"{output.path} holds other files than an export's. Name a new folder.")
    output.check_replaceable()


def _check_suffix(output: Path, format_name: str) -> None:
    # LiteRT's files go by several suffixes, so any will do if it replaces nothing.
    if format_name == "litert" and not output.exists():
        return
    if output.suffix != SUFFIXES[format_name]:
        raise InputError(f"--output is {output}. Give it the suffix {SUFFIXES[format_name]}.")
