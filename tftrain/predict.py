"""Applies a run's model to unlabelled files, with the run's own preprocessing.

Usage: python -m tftrain.predict --workdir=DIR --input=FILE_OR_FOLDER --output=FILE.json|FILE.csv
"""

from absl import flags

from tftrain import cli
from tftrain.deploy.predict_run import predict_run
from tftrain.rundir.backup.fetched import open_run

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder, or its backup's URL.", FLAGS)
flags.DEFINE_string("input", "", "A file, or a folder that is searched for files.", FLAGS)
flags.DEFINE_string(
    "output",
    "",
    "A .json or .csv file; or a folder, if the task writes a file for each input.",
    FLAGS,
)
cli.define_checkpoint(FLAGS)
cli.define_devices(FLAGS)
cli.define_overwrite(FLAGS)


def main(overrides: cli.Overrides) -> int:
    """Predicts, and returns the exit status."""
    predict_run(
        open_run(FLAGS.workdir),
        FLAGS.input,
        FLAGS.output,
        overrides,
        checkpoint=FLAGS.checkpoint,
        devices=FLAGS.devices,
        overwrite=FLAGS.overwrite,
    )
    return 0


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
