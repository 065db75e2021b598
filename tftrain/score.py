"""Scores result files against the truth: KITTI's, AVA's or your own lidar's, without TensorFlow.

Usage: python -m tftrain.score kitti --truth=label_2 --results=FOLDER [--frames=val.txt]
       python -m tftrain.score ava --truth=FILE.csv --results=FILE.csv [--label_map=FILE.pbtxt]
       python -m tftrain.score lidar --truth=labels --results=FOLDER [--overlap=0.5,CLASS=0.7]
"""

import sys
from pathlib import Path

from absl import flags

from tftrain import cli
from tftrain.errors import InputError
from tftrain.outputs import write_json
from tftrain.rundir.destination import Destination
from tftrain.tasks.action import scoring as ava_scoring
from tftrain.tasks.lidar import scoring as kitti_scoring
from tftrain.tasks.lidar.custom import scoring as lidar_scoring

FLAGS = flags.FlagValues()
flags.DEFINE_string("truth", "", "A folder of lidar labels, or AVA's annotations.", FLAGS)
flags.DEFINE_string("results", "", "A folder of lidar result files, or AVA's results.", FLAGS)
flags.DEFINE_string(
    "frames", "", "A list of the frames to score: the scans' names, or AVA's video,second.", FLAGS
)
flags.DEFINE_string("label_map", "", "AVA's .pbtxt, which names the classes to score.", FLAGS)
flags.DEFINE_string("excluded", "", "AVA's list of timestamps to leave out.", FLAGS)
flags.DEFINE_list("overlap", [], "For lidar, the IoU of a match, as eval.overlap.", FLAGS)
flags.DEFINE_list("classes", [], "For lidar, the only classes to score.", FLAGS)
flags.DEFINE_string("output", "", "A JSON file for the scores.", FLAGS)
cli.define_overwrite(FLAGS)


def main(benchmark: str, overrides: cli.Overrides) -> int:
    """Scores the files of "kitti", "ava" or "lidar", and returns the exit status."""
    scorers = {"kitti": _score_kitti, "ava": _score_ava, "lidar": _score_lidar}
    if benchmark not in scorers or overrides or not FLAGS.truth or not FLAGS.results:
        raise InputError(
            "Write: score kitti (or ava, or lidar) --truth=PATH --results=PATH. See --help."
        )
    if benchmark != "ava" and (FLAGS.label_map or FLAGS.excluded):
        raise InputError("--label_map and --excluded are for ava. Leave them out.")
    if benchmark != "lidar" and (FLAGS.overlap or FLAGS.classes):
        raise InputError("--overlap and --classes are for lidar. Leave them out.")
    truth = cli.existing_path(FLAGS, "truth")
    results = cli.existing_path(FLAGS, "results")
    output = _destination() if FLAGS.output else None
    metrics = scorers[benchmark](truth, results)
    if output:
        with output.writing() as draft:
            write_json(draft, metrics)
    return 0


def _destination() -> Destination:
    named = map(_optional_path, ("truth", "results", "frames", "label_map", "excluded"))
    inputs = [path for path in named if path]
    output = Destination(
        FLAGS.output, "--output", is_folder=False, overwrite=FLAGS.overwrite, inputs=inputs
    )
    output.check_replaceable()
    return output


def _score_kitti(truth: Path, results: Path) -> dict[str, float]:
    return kitti_scoring.score_files(truth, results, frames=_optional_path("frames"))


def _score_lidar(truth: Path, results: Path) -> dict[str, float]:
    frames = _optional_path("frames")
    return lidar_scoring.score_files(
        truth, results, frames=frames, overlaps=FLAGS.overlap, classes=FLAGS.classes
    )


def _score_ava(truth: Path, results: Path) -> dict[str, float]:
    return ava_scoring.score_files(
        truth,
        results,
        label_map=_optional_path("label_map"),
        frames=_optional_path("frames"),
        excluded=_optional_path("excluded"),
    )


def _optional_path(flag: str) -> Path | None:
    return cli.existing_path(FLAGS, flag) if FLAGS[flag].value else None


def run() -> None:
    """Runs the command, whose first argument is the benchmark and not a flag."""
    has_benchmark = len(sys.argv) > 1 and not sys.argv[1].startswith("-")
    benchmark = sys.argv.pop(1) if has_benchmark else ""
    cli.run(lambda overrides: main(benchmark, overrides), FLAGS, __doc__)


if __name__ == "__main__":
    run()
