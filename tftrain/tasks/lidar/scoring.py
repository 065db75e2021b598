"""Scores a folder of KITTI result files against the label files. It needs no TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.errors import InputError, abbreviate
from tftrain.metrics.kitti import MIN_OVERLAP, Objects, kitti_metrics, kitti_table, too_few_truths
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.labels import BoxCensus, by_class


def score_files(truth: Path, results: Path, *, frames: Path | None = None) -> dict[str, float]:
    """Logs KITTI's table of average precisions, and returns its 72 values.

    Args:
        truth: The folder of label files, or one that holds label_2/ or training/label_2/.
        results: The folder of result files, or one that holds them in data/, as the devkit asks.
        frames: A list of the frames to score. Without it, every label file is scored.

    Raises:
        InputError: There is no label file, a result file is missing, a line is malformed, or
            the class names are not KITTI's.
    """
    truth = _descend(truth, "label_2", "training/label_2")
    results = _descend(results, "data")
    if frames:
        names = [f"{frame}.txt" for frame in kitti.read_frame_list(frames)]
    else:
        names = _text_files(truth)
    if not names:
        raise InputError(f"{truth} has no label files. Point --truth at KITTI's label_2.")
    missing = [name for name in names if not (results / name).is_file()]
    if missing:
        raise InputError(
            f"{results} has no result file {abbreviate(missing)}. A frame with no detections "
            "needs an empty one. To score only some frames, list them with --frames."
        )

    truths = [kitti.read_objects(truth / name) for name in names]
    detections = [kitti.read_objects(results / name, are_results=True) for name in names]
    _check_boxes(truths, truth)
    _check_boxes(detections, results)
    if len({score for frame in truths for score in frame.scores.tolist()}) > 1:
        log.warning("%s", f"{truth} has scores, as results do. Are --truth and --results swapped?")
    unscored = [] if frames else sorted(set(_text_files(results)) - set(names))
    if unscored:
        log.warning("%s", f"{truth} has no label file for {abbreviate(unscored)} of the results.")
    metrics = kitti_metrics(truths, detections)
    log.info(f"{len(names):,} frames\n{kitti_table(metrics)}")
    remark = too_few_truths(truths, list(MIN_OVERLAP))
    if remark:
        log.info(remark)
    return metrics


def _text_files(folder: Path) -> list[str]:
    return [path.name for path in folders.entries(folder) if path.suffix == ".txt"]


def _check_boxes(frames: Sequence[Objects], folder: Path) -> None:
    """Refuses files whose class names all match nothing, and reports boxes that cannot count."""
    census = BoxCensus(frames, MIN_OVERLAP)
    if not census.wanted.total():
        problem = f"{folder} has no Car, Pedestrian or Cyclist"
        if census.unknown:
            raise InputError(f"{problem}, only {by_class(census.left_out)}. Rename the classes.")
        log.warning("%s", f"{problem}, so every AP is 0.")
    if census.left_out:
        log.info(f"{folder} has boxes of classes that are not scored: {by_class(census.left_out)}.")
    for warning in census.warnings(folder, are_scored=True):
        log.warning("%s", warning)


def _descend(folder: Path, *subfolders: str) -> Path:
    """Returns the first of the subfolders that exists, or else the folder itself."""
    for name in subfolders:
        if (folder / name).is_dir():
            return folder / name
    return folder
