"""Reads a whole data set and builds the run, to find faults before training does.

Usage: python -m tftrain.check --config=RECIPE [--config.data.root=DIR] [--contact_sheet=FILE.png]
The exit status is 2 if training would fail.
"""

from absl import flags
from ml_collections import ConfigDict

from tftrain import cli, config, tasks
from tftrain.audit.warnings import distinct_warnings
from tftrain.errors import InputError
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.destination import Destination, inputs_of
from tftrain.rundir.pictures import picture_file

FLAGS = flags.FlagValues()
flags.DEFINE_string("config", "", "A shipped recipe, or a Python file with get_config().", FLAGS)
flags.DEFINE_string("workdir", "", "Without --config, the run whose config to check.", FLAGS)
flags.DEFINE_string("contact_sheet", "", "A .png file for augmented training examples.", FLAGS)
flags.DEFINE_string("diagram", "", "A .png file for a diagram of the model.", FLAGS)
flags.DEFINE_bool("read", True, "Read every example. With --noread they are only listed.", FLAGS)
cli.define_devices(FLAGS)
cli.define_overwrite(FLAGS)


def main(overrides: cli.Overrides) -> int:
    """Checks the run, and returns the exit status."""
    if FLAGS.config:
        values = config.load_recipe(FLAGS.config)
    elif FLAGS.workdir:
        values = open_run(FLAGS.workdir).read().values
    elif "task" in overrides:
        values = {}
    else:
        raise InputError("--config is missing. Try --config=video/small.")
    # It is the files that are to be checked, and not their cached copies.
    with distinct_warnings() as warnings:
        resolved = config.without_cache(config.resolve(values, overrides))
    if not resolved.eval.every:
        # Faults that only the evaluator daemon would meet count too.
        resolved = config.with_values(resolved, {"eval.every": 1})
    contact_sheet = _picture_file("contact_sheet", resolved)
    diagram = _picture_file("diagram", resolved)
    tasks.import_tensorflow_for(resolved)
    from tftrain.audit.checker import check

    task = tasks.make_task(resolved)
    check(
        task,
        FLAGS.devices,
        read=FLAGS.read,
        contact_sheet=contact_sheet,
        diagram=diagram,
        earlier_warnings=len(warnings),
    )
    return 0


def _picture_file(name: str, resolved: ConfigDict) -> Destination | None:
    """Returns the file that a flag names for a picture, if the flag is set."""
    text = str(FLAGS[name].value)
    if not text:
        return None
    return picture_file(text, f"--{name}", inputs_of(resolved), overwrite=FLAGS.overwrite)


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
