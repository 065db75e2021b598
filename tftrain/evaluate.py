"""Scores a checkpoint of a run, or with --watch each one as it appears.

Usage: python -m tftrain.evaluate --workdir=DIR [--checkpoint=latest|best|STEP] [--watch]
       python -m tftrain.evaluate --config=RECIPE --weights=FILE
"""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from tftrain import cli, config, console, tasks
from tftrain.console import log
from tftrain.errors import InputError
from tftrain.rundir import gpu_claims, locks, variants
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.backup.keeper import keeping_backup
from tftrain.rundir.destination import inputs_of
from tftrain.rundir.evaluation_files import EvaluationFiles
from tftrain.rundir.records import Records, describe_evaluation, describe_metrics
from tftrain.rundir.run import RunDir

if TYPE_CHECKING:
    from tftrain.engine.inference.daemon import RunScorer

FLAGS = flags.FlagValues()
flags.DEFINE_string("workdir", "", "The run's folder, or without --watch its backup's URL.", FLAGS)
flags.DEFINE_string(
    "checkpoint", "latest", "The checkpoint to score: latest, best or a step.", FLAGS
)
cli.define_devices(FLAGS)
flags.DEFINE_string(
    "name", "", "Write to eval-NAME/. With overrides, it defaults to a name made from them.", FLAGS
)
flags.DEFINE_string("predictions", "", "A folder for the prediction on each example.", FLAGS)
flags.DEFINE_string(
    "report", "", "A folder for each class's precision and recall, and the worst mistakes.", FLAGS
)
cli.define_overwrite(FLAGS)
flags.DEFINE_string(
    "config", "", "With --weights, the recipe that gives the model and the data.", FLAGS
)
flags.DEFINE_string(
    "weights", "", "Score these weights, with no run. It takes all that init.weights takes.", FLAGS
)
flags.DEFINE_bool(
    "watch", False, "Score every checkpoint once, in order, and exit after the final one.", FLAGS
)
flags.DEFINE_bool(
    "newest_only",
    False,
    "With --watch, skip checkpoints that a newer one has overtaken.",
    FLAGS,
)
flags.DEFINE_float(
    "poll_seconds",
    5,
    "With --watch, the seconds between looks for a new checkpoint.",
    lower_bound=0.01,
    flag_values=FLAGS,
)
flags.DEFINE_float(
    "timeout_seconds",
    0,
    "With --watch, exit after this long with nothing new; 0 is never.",
    lower_bound=0,
    flag_values=FLAGS,
)


def main(overrides: cli.Overrides) -> int:
    """Evaluates, and returns the exit status."""
    _check_flags()
    if FLAGS.weights:
        _score_weights(overrides)
        return 0
    if FLAGS.watch:
        _watch(RunDir(FLAGS.workdir), overrides)
    else:
        _score_one(open_run(FLAGS.workdir), overrides)
    return 0


def _check_flags() -> None:
    lacks_its_partner = bool(FLAGS.config) != bool(FLAGS.weights)
    also_names_a_run = FLAGS.weights and (FLAGS.workdir or FLAGS.watch)
    if lacks_its_partner or also_names_a_run:
        raise InputError(
            "Give either --workdir, or --config with --weights. A run has its own config."
        )
    if FLAGS.predictions and FLAGS.watch:
        raise InputError("--predictions are of one checkpoint. Leave out --watch.")
    if FLAGS.report and FLAGS.watch:
        raise InputError("--report is of one checkpoint. Leave out --watch.")
    if FLAGS.watch and FLAGS["checkpoint"].present:
        raise InputError("--watch scores every checkpoint. Leave out --checkpoint or --watch.")
    for name in ("newest_only", "timeout_seconds"):
        if FLAGS[name].value and not FLAGS.watch:
            raise InputError(f"--{name} works only with --watch. Add that.")


def _files(inputs: list[Path]) -> EvaluationFiles:
    return EvaluationFiles.named(FLAGS.predictions, FLAGS.report, inputs, overwrite=FLAGS.overwrite)


def _score_weights(overrides: cli.Overrides) -> None:
    resolved = config.resolve(config.load_recipe(FLAGS.config), overrides)
    files = _files([*inputs_of(resolved), Path(FLAGS.weights)])
    tasks.import_tensorflow_for(resolved)
    from tftrain.engine.inference.evaluator import score_weights

    task = tasks.make_task(resolved)
    record = score_weights(task, FLAGS.weights, FLAGS.devices, files)
    log.info(describe_metrics(record, resolved.task, len(task.classes)))


def _make_scorer(run: RunDir, folder: Path, overrides: cli.Overrides) -> "RunScorer":
    tasks.import_tensorflow_for(run.read().config)
    from tftrain.engine.distribute.devices import claim_devices
    from tftrain.engine.inference.daemon import RunScorer

    trainers_gpus = gpu_claims.reserved(run) if FLAGS.watch else gpu_claims.in_use(run)
    devices = claim_devices(FLAGS.devices, trainers_gpus=trainers_gpus)
    return RunScorer(run, folder, tasks.make_task, overrides, devices)


def _score_one(run: RunDir, overrides: cli.Overrides) -> None:
    resolved = config.resolve_stored(run.read().values, overrides)
    folder = variants.folder_for(run, FLAGS.name, overrides)
    files = _files(inputs_of(resolved, run.path))
    with (
        contextlib.closing(_make_scorer(run, folder, overrides)) as scorer,
        keeping_backup(run, resolved.checkpoint.backup, only_news=True),
    ):
        record = scorer.score_once(FLAGS.checkpoint, files)
    log.info(describe_evaluation(record, run.read()))
    records = Records(folder)
    if record["step"] in records.read():
        log.info(f"The record is in {run}/{run.name_of(records.path)}")
    else:
        log.warning(f"The record was not stored, because {run} is read-only.")


def _watch(run: RunDir, overrides: cli.Overrides) -> None:
    if run.exists():
        # Refuses bad input before TensorFlow loads.
        config.resolve_stored(run.read().values, overrides)
    run.check_writable()
    folder = variants.folder_for(run, FLAGS.name, overrides)
    # Announced before TensorFlow loads, so that retention spares even the first checkpoints.
    announced = contextlib.nullcontext() if FLAGS.newest_only else locks.watching(folder)
    with announced, console.log_file() as log_file:
        variants.claim(run, folder, overrides)
        log_file.open(folder / "log.txt")
        log.info(f"Watching {run.path}")
        finished = False
        if run.wait_for_start(FLAGS.poll_seconds, FLAGS.timeout_seconds):
            backup = config.resolve_stored(run.read().values, overrides).checkpoint.backup
            with (
                contextlib.closing(_make_scorer(run, folder, overrides)) as scorer,
                keeping_backup(run, backup),
            ):
                from tftrain.engine.inference.daemon import Watcher

                watcher = Watcher(scorer, newest_only=FLAGS.newest_only)
                finished = watcher.watch(FLAGS.poll_seconds, FLAGS.timeout_seconds)
        if finished:
            log.info("The run's final checkpoint has been scored.")
        else:
            seconds = FLAGS.timeout_seconds
            log.info(f"Nothing new for {seconds:g} seconds, and the run is not finished.")


if __name__ == "__main__":
    cli.run(main, FLAGS, __doc__)
