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

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder.", FLAGS)
flags.DEFINE_string(
    "format", "", f"{', '.join(_SUFFIXES)}. Without it, the output's suffix decides.", FLAGS
)
flags.DEFINE_string("output", "", "A folder for savedmodel, and a file for the rest.", FLAGS)
cli.define_checkpoint(FLAGS)


def main(overrides: cli.Overrides) -> int:
    run, by_suffix = RunDir(FLAGS.workdir), {suffix: kind for kind, suffix in _SUFFIXES.items()}
    kind = FLAGS.format.lower() or by_suffix.get(Path(FLAGS.output).suffix, "savedmodel")
    if kind not in _SUFFIXES:
        raise InputError(f"--format must be one of {', '.join(_SUFFIXES)}, not {FLAGS.format!r}.")
    # Weights are float32 at any training precision, and every runtime can compute in it.
    resolved = config.resolve(run.read().values, {"train.precision": "float32"} | overrides)
    output = output_path(FLAGS.output, "--output", is_folder=kind == "savedmodel")
    _check_output(output, kind)
    tasks.import_tensorflow_for(resolved.task)
    from tftrain.deploy.exporter import export
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.restored import RestoredModel

    claim_devices("cpu")
    export(RestoredModel(tasks.make_task(resolved), run, FLAGS.checkpoint), kind, output)
    return 0


def _check_output(output: Path, kind: str) -> None:
    if kind != "savedmodel":
        if output.suffix != _SUFFIXES[kind] and (kind != "litert" or output.exists()):
            raise InputError(f"--output is {output}. Give it the suffix {_SUFFIXES[kind]}.")
        return
    ours = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "classes.json"}
    held = {path.name for path in output.glob("*")}
    if held and not ("saved_model.pb" in held and held <= ours):
        raise InputError(f"{output} holds other files than an export's. Name a new folder.")


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
