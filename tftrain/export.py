"""Writes a run's model for deployment, and tests what it wrote against the live model.

Usage: python -m tftrain.export --workdir=DIR --format=savedmodel --output=PATH
"""

from absl import flags

from tftrain import cli
from tftrain.deploy.export_run import SUFFIXES, export_run
from tftrain.rundir.backup.fetched import open_run

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder, or its backup's URL.", FLAGS)
flags.DEFINE_string(
    "format", "", f"{', '.join(SUFFIXES)}. Without it, the output's suffix decides.", FLAGS
)
flags.DEFINE_string("output", "", "A folder for savedmodel, and a file for the rest.", FLAGS)
cli.define_checkpoint(FLAGS)
cli.define_overwrite(FLAGS)


def main(overrides: cli.Overrides) -> int:
    """Exports, and returns the exit status."""
    export_run(
        open_run(FLAGS.workdir),
        FLAGS.format,
        FLAGS.output,
        overrides,
        checkpoint=FLAGS.checkpoint,
        overwrite=FLAGS.overwrite,
    )
    return 0


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
