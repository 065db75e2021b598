"""Applies a run's model to unlabelled files, with the run's own preprocessing.

Usage: python -m tftrain.predict --workdir=DIR --input=FILE_OR_FOLDER --output=FILE.json|FILE.csv
       python -m tftrain.predict --workdir=DIR --input=RECORDING --timeline --output=FILE.csv
       python -m tftrain.predict --workdir=DIR --input=QUERIES --gallery=DIR --output=FILE.csv
"""

from absl import flags

from tftrain import cli
from tftrain.deploy.predict_run import Question, predict_run
from tftrain.rundir.backup.fetched import open_run

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder, or its backup's URL.", FLAGS)
flags.DEFINE_string("input", "", "A file, or a folder that is searched for files.", FLAGS)
flags.DEFINE_string(
    "output",
    "",
    "A .json or .csv file, or .npz for embeddings; or a folder, if the task writes a file for "
    "each input.",
    FLAGS,
)
flags.DEFINE_bool(
    "timeline", False, "Slide over each video, and write its events with their times.", FLAGS
)
flags.DEFINE_string(
    "gallery", None, "A folder of images to search for each input's nearest.", FLAGS
)
flags.DEFINE_integer(
    "top", None, "With --gallery, the matches of a query. The default is 10.", flag_values=FLAGS
)
flags.DEFINE_string(
    "picture", None, "With --timeline or --gallery, a .png file that shows it.", FLAGS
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
        Question(FLAGS.timeline, FLAGS.gallery, FLAGS.top, FLAGS.picture),
        checkpoint=FLAGS.checkpoint,
        devices=FLAGS.devices,
        overwrite=FLAGS.overwrite,
    )
    return 0


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
