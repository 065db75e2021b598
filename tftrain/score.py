"""Scores result files against the truth, as KITTI's and AVA's own tools do. It needs no TensorFlow.

Usage: python -m tftrain.score kitti --truth=label_2 --results=FOLDER [--frames=val.txt]
       python -m tftrain.score ava --truth=FILE.csv --results=FILE.csv [--label_map=FILE.pbtxt]
"""

import sys
from pathlib import Path

from absl import flags

from tftrain import cli
from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.errors import InputError, abbreviate
from tftrain.metrics import kitti
from tftrain.metrics.frame_map import class_precisions
from tftrain.outputs import write_json
from tftrain.rundir.files import output_path
from tftrain.tasks.action import ava
from tftrain.tasks.lidar import kitti as kitti_files

FLAGS = flags.FlagValues()
flags.DEFINE_string("truth", "", "KITTI's label_2 folder, or AVA's annotations.", FLAGS)
flags.DEFINE_string("results", "", "A folder of KITTI result files, or AVA's results.", FLAGS)
flags.DEFINE_string(
    "frames", "", "A list of the frames to score: KITTI's names, or AVA's video,second.", FLAGS
)
flags.DEFINE_string("label_map", "", "AVA's .pbtxt, which names the classes to score.", FLAGS)
flags.DEFINE_string("excluded", "", "AVA's list of timestamps to leave out.", FLAGS)
flags.DEFINE_string("output", "", "A JSON file for the scores.", FLAGS)


def main(kind: str, overrides: cli.Overrides) -> int:
    scorers = {"kitti": _score_kitti, "ava": _score_ava}
    if kind not in scorers or overrides or not FLAGS.truth or not FLAGS.results:
        raise InputError("Write: score kitti (or ava) --truth=PATH --results=PATH. See --help.")
    output = output_path(FLAGS.output, "--output", is_folder=False) if FLAGS.output else None
    metrics = scorers[kind](cli.existing_path(FLAGS, "truth"), cli.existing_path(FLAGS, "results"))
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        write_json(output, metrics)
    return 0


def _score_kitti(truth: Path, results: Path) -> dict[str, float]:
    if FLAGS.label_map or FLAGS.excluded:
        raise InputError("--label_map and --excluded are for ava. Leave them out.")
    truth = next((x for x in (truth / "label_2", truth / "training/label_2") if x.is_dir()), truth)
    results = results / "data" if (results / "data").is_dir() else results
    if FLAGS.frames:
        names = [
            f"{x}.txt" for x in kitti_files.read_frame_list(cli.existing_path(FLAGS, "frames"))
        ]
    else:
        names = [path.name for path in folders.entries(truth) if path.suffix == ".txt"]
    if not names:
        raise InputError(f"{truth} has no label files. Point --truth at KITTI's label_2.")
    if missing := [name for name in names if not (results / name).is_file()]:
        raise InputError(
            f"{results} has no result file {abbreviate(missing)}. A frame with no detections "
            "needs an "
            "empty one. To score only some frames, list them with --frames."
        )
    truths = [kitti_files.read_objects(truth / name) for name in names]
    found = [kitti_files.read_objects(results / name, are_results=True) for name in names]
    metrics = kitti.kitti_metrics(truths, found)
    log.info(f"{len(names):,} frames\n{kitti.kitti_table(metrics)}")
    if remark := kitti.too_few_truths(truths, list(kitti.MIN_OVERLAP)):
        log.info(remark)
    return metrics


def _score_ava(truth: Path, results: Path) -> dict[str, float]:
    names = ava.read_label_map(cli.existing_path(FLAGS, "label_map")) if FLAGS.label_map else {}
    true, found = ava.read_rows(truth), ava.read_rows(results, scored=True)
    if FLAGS.excluded:
        excluded = ava.read_timestamps(cli.existing_path(FLAGS, "excluded"))
        true, found = ([x for x in rows if x.key not in excluded] for rows in (true, found))
    if FLAGS.frames:
        included = ava.read_timestamps(cli.existing_path(FLAGS, "frames"))
        true, found = ([x for x in rows if x.key in included] for rows in (true, found))
    if names and (others := [x for x in true if x.action and x.action not in names]):
        log.info(
            f"{len(others):,} rows of {truth} have ids that the label map lacks, and are not "
            f"scored. The first is line {others[0].line}."
        )
    precisions = class_precisions(ava.as_boxes(true), ava.as_boxes(found), list(names) or None)
    if not precisions:
        raise InputError(
            f"{truth} has no box to score. Check --label_map, --frames and --excluded."
        )
    metrics = {"map": sum(precisions.values()) / len(precisions)}
    metrics |= {f"ap/{names.get(number, number)}": x for number, x in precisions.items()}
    log.info("\n".join(f"{value:.8f}  {name}" for name, value in metrics.items()))
    return metrics


def run() -> None:
    kind = sys.argv.pop(1) if sys.argv[1:] and not sys.argv[1].startswith("-") else ""
    cli.run(lambda overrides: main(kind, overrides), FLAGS, __doc__)


if __name__ == "__main__":
    run()
