"""Trains a model, or resumes: run the same command again.

Usage: python -m tftrain.train --config=video/small --workdir=DIR [--config.KEY=VALUE ...]
"""

from absl import flags

from tftrain import cli, config, stores, tasks
from tftrain.errors import InputError
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.backup.remote import BACKUP_KEY
from tftrain.rundir.backup.restore import stored_run
from tftrain.rundir.origin import NOT_SHIPPED, recipe_for
from tftrain.rundir.run import RunDir, StoredRecipe

FLAGS = flags.FlagValues()
flags.DEFINE_string(
    "config",
    "",
    "A shipped recipe, or a Python file with get_config(). An existing run or "
    "--resume_from brings its own, and --config.task starts from the defaults.",
    FLAGS,
)
flags.DEFINE_string("workdir", "", "The run's folder.", FLAGS)
cli.define_devices(FLAGS)
flags.DEFINE_string(
    "resume_from", "", "RUN:STEP forks that checkpoint's full state into --workdir.", FLAGS
)
flags.DEFINE_bool(
    "allow_changes", False, "Resume even if the config or data alters the run.", FLAGS
)


def main(overrides: cli.Overrides) -> int:
    """Trains, and returns the exit status."""
    run = RunDir(FLAGS.workdir)
    fork = _parse_fork(FLAGS.resume_from, run) if FLAGS.resume_from else None
    values, recipe = _base_values(run, fork, overrides)
    resolved = config.resolve(values, overrides)
    tasks.import_tensorflow_for(resolved)
    from tftrain.engine.training.trainer import train

    task = tasks.make_task(resolved)
    signal = train(task, run, FLAGS.devices, fork, allow_changes=FLAGS.allow_changes, recipe=recipe)
    return 128 + signal if signal else 0


def _parse_fork(text: str, run: RunDir) -> tuple[RunDir, str] | None:
    """Reads RUN:CHECKPOINT, or RUN alone for its latest checkpoint. RUN may hold colons."""
    path, _, checkpoint = text.rpartition(":")
    if not checkpoint.isdecimal() and checkpoint not in ("latest", "best"):
        path = text
        checkpoint = "latest"
    if stores.is_url(path) and run.saved_steps():
        return None  # The fork has begun, and must not need that store again.
    source = open_run(path, "--resume_from")
    if source.path == run.path:
        raise InputError("--resume_from forks into a new folder. Choose another --workdir.")
    return source, checkpoint


def _base_values(
    run: RunDir, fork: tuple[RunDir, str] | None, overrides: cli.Overrides
) -> tuple[config.Flat, StoredRecipe | None]:
    """Returns the values that the overrides apply to, and the recipe for the run to store."""
    run = stored_run(run, overrides.get(BACKUP_KEY, ""))
    if FLAGS.config:
        return recipe_for(run, FLAGS.config)
    if run.exists():
        manifest = run.read()
        return manifest.values, manifest.recipe
    if fork:
        source, _ = fork
        manifest = source.read()
        return manifest.values | {BACKUP_KEY: ""}, manifest.recipe  # That is the source's own.
    if "task" in overrides:
        return {}, NOT_SHIPPED
    raise InputError(f"--config is missing, and {run} holds no run. Try --config=video/small.")


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
