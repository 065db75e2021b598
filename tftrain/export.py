"""Writes a run's model for deployment, and tests what it wrote against the live model.

Usage: python -m tftrain.export --workdir=DIR --format=savedmodel --output=PATH
"""

from pathlib import Path

from absl import flags

from tftrain import cli, config, tasks
from tftrain.errors import InputError
from tftrain.rundir import forms
from tftrain.rundir.destination import Destination, inputs_of
from tftrain.rundir.run import RunDir

_SUFFIXES = {
    "savedmodel": "",
    "keras": ".keras",
    "safetensors": ".safetensors",
    "litert": ".tflite",
}
_OTHER_MODEL_FILES = {"assets.extra", "keras_metadata.pb"}  # In other programs' SavedModels.

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder.", FLAGS)
flags.DEFINE_string(
    "format", "", f"{', '.join(_SUFFIXES)}. Without it, the output's suffix decides.", FLAGS
)
flags.DEFINE_string("output", "", "A folder for savedmodel, and a file for the rest.", FLAGS)
cli.define_checkpoint(FLAGS)
cli.define_overwrite(FLAGS)


def main(overrides: cli.Overrides) -> int:
    """Exports, and returns the exit status."""
    run = RunDir(FLAGS.workdir)
    format_name = _chosen_format()
    # Weights are float32 at any training precision, and every runtime can compute in it.
    resolved = config.resolve(run.read().values, {"train.precision": "float32"} | overrides)
    is_folder = format_name == "savedmodel"
    inputs = inputs_of(resolved, run.path)
    output = Destination(
        FLAGS.output, "--output", is_folder=is_folder, overwrite=FLAGS.overwrite, inputs=inputs
    )
    if is_folder:
        _check_folder(output)
    else:
        _check_suffix(output.path, format_name)
        output.check_replaceable()
        output.check_replaceable(output.path.with_suffix(".classes.json"))
    tasks.import_tensorflow_for(resolved.task)
    from tftrain.deploy.exporter import export
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.restored import RestoredModel

    claim_devices("cpu")
    export(RestoredModel(tasks.make_task(resolved), run, FLAGS.checkpoint), format_name, output)
    return 0


def _chosen_format() -> str:
    if not FLAGS.format:
        by_suffix = {suffix: name for name, suffix in _SUFFIXES.items()}
        return by_suffix.get(Path(FLAGS.output).suffix, "savedmodel")
    if FLAGS.format.lower() not in _SUFFIXES:
        raise InputError(f"--format must be one of {', '.join(_SUFFIXES)}, not {FLAGS.format!r}.")
    return FLAGS.format.lower()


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
    if output.suffix != _SUFFIXES[format_name]:
        raise InputError(f"--output is {output}. Give it the suffix {_SUFFIXES[format_name]}.")


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
