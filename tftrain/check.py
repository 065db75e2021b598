"""Reads a whole data set and builds the run, to find faults before training does.

Usage: python -m tftrain.check --config=RECIPE [--config.data.root=DIR] [--contact_sheet=FILE.png]
The exit status is 2 if training would fail.
"""

from pathlib import Path

from absl import flags

from tftrain import cli, config, tasks
from tftrain.errors import InputError
from tftrain.rundir.files import output_path
from tftrain.rundir.run import RunDir

FLAGS = flags.FlagValues()
flags.DEFINE_string("config", "", "A shipped recipe, or a Python file with get_config().", FLAGS)
flags.DEFINE_string("workdir", "", "Without --config, the run whose config to check.", FLAGS)
flags.DEFINE_string("contact_sheet", "", "A .png file for augmented training examples.", FLAGS)
flags.DEFINE_string("diagram", "", "A .png file for a diagram of the model.", FLAGS)
flags.DEFINE_bool("read", True, "Read every example. With --noread they are only listed.", FLAGS)
cli.define_devices(FLAGS)


def main(overrides: cli.Overrides) -> int:
    """Checks the run, and returns the exit status."""
    if FLAGS.config:
        values = config.load_recipe(FLAGS.config)
    elif FLAGS.workdir:
        values = RunDir(FLAGS.workdir).read().values
    else:
        raise InputError("--config is missing. Try --config=video/small.")
    # It is the files that are to be checked, and not their cached copies.
    resolved = config.without_cache(config.resolve(values, overrides))
    if not resolved.eval.every:
        # Faults that only the evaluator daemon would meet count too.
        resolved = config.with_values(resolved, {"eval.every": 1})
    contact_sheet = _picture_path("contact_sheet")
    diagram = _picture_path("diagram")
    tasks.import_tensorflow_for(resolved.task)
    from tftrain.audit.checker import check

    task = tasks.make_task(resolved)
    check(task, FLAGS.devices, read=FLAGS.read, contact_sheet=contact_sheet, diagram=diagram)
    return 0


def _picture_path(name: str) -> Path | None:
    """Returns the file that a flag names for a picture, if the flag is set."""
    if not FLAGS[name].value:
        return None
    path = output_path(str(FLAGS[name].value), f"--{name}", is_folder=False)
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf"):
        raise InputError(f"--{name} is {path}. Give it the suffix .png, .jpg or .pdf.")
    return path


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
