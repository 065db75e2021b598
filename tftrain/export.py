"""Writes a run's model for deployment, and tests what it wrote against the live model.

Usage: python -m tftrain.export --workdir=DIR --format=savedmodel --output=PATH
"""

from pathlib import Path

from absl import flags

from tftrain import cli, config, tasks
from tftrain.errors import InputError
from tftrain.rundir.files import output_path
from tftrain.rundir.run import RunDir

_SUFFIXES = {
    "savedmodel": "",
    "keras": ".keras",
    "safetensors": ".safetensors",
    "litert": ".tflite",
}
_SAVED_MODEL_FILES = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "classes.json"}

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder.", FLAGS)
flags.DEFINE_string(
    "format", "", f"{', '.join(_SUFFIXES)}. Without it, the output's suffix decides.", FLAGS
)
flags.DEFINE_string("output", "", "A folder for savedmodel, and a file for the rest.", FLAGS)
cli.define_checkpoint(FLAGS)


def main(overrides: cli.Overrides) -> int:
    """Exports, and returns the exit status."""
    run = RunDir(FLAGS.workdir)
    format_name = _chosen_format()
    # Weights are float32 at any training precision, and every runtime can compute in it.
    resolved = config.resolve(run.read().values, {"train.precision": "float32"} | overrides)
    output = output_path(FLAGS.output, "--output", is_folder=format_name == "savedmodel")
    if format_name == "savedmodel":
        _check_folder(output)
    else:
        _check_suffix(output, format_name)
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


def _check_folder(output: Path) -> None:
    """Refuses a folder that holds anything but an earlier export, since it will be replaced."""
    names = {path.name for path in output.glob("*")}
    is_export = "saved_model.pb" in names and names <= _SAVED_MODEL_FILES
    if names and not is_export:
        raise InputError(f"{output} holds other files than an export's. Name a new folder.")


def _check_suffix(output: Path, format_name: str) -> None:
    # LiteRT's files go by several suffixes, so any will do if it replaces nothing.
    if format_name == "litert" and not output.exists():
        return
    if output.suffix != _SUFFIXES[format_name]:
        raise InputError(f"--output is {output}. Give it the suffix {_SUFFIXES[format_name]}.")


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
