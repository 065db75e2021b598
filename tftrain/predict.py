"""Applies a run's model to unlabelled files, with the run's own preprocessing.

Usage: python -m tftrain.predict --workdir=DIR --input=FILE_OR_FOLDER --output=FILE.json|FILE.csv
"""

from absl import flags

from tftrain import cli, config, tasks
from tftrain.config.task_spec import spec_of
from tftrain.outputs import is_csv
from tftrain.rundir import gpu_claims
from tftrain.rundir.destination import Destination, inputs_of
from tftrain.rundir.run import RunDir

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder.", FLAGS)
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
    run = RunDir(FLAGS.workdir)
    source = cli.existing_path(FLAGS, "input")
    # Each file is read once, and would only evict others from the cache.
    resolved = config.without_cache(config.resolve(run.read().values, overrides))
    is_folder = spec_of(resolved.task).predicts_to_folder
    inputs = [source, *inputs_of(resolved, run.path)]
    output = Destination(
        FLAGS.output,
        "--output",
        is_folder=is_folder,
        overwrite=FLAGS.overwrite,
        inputs=inputs,
        has_any_form=not tasks.is_built_in(resolved.task),
    )
    if not is_folder and tasks.is_built_in(resolved.task):
        # Both refuse now, and not after the work.
        is_csv(output.path)
        output.check_replaceable()
    tasks.import_tensorflow_for(resolved.task)
    from tftrain.engine.distribute.cluster import Cluster
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.restored import RestoredModel

    cluster = Cluster(claim_devices(FLAGS.devices, trainers_gpus=gpu_claims.in_use(run)))
    restored = RestoredModel(tasks.make_task(resolved), run, FLAGS.checkpoint)
    restored.predict(source, output, cluster)
    return 0


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
