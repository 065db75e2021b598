"""Scores a folder of KITTI result files against the label files. It needs no TensorFlow."""

from pathlib import Path

from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.errors import InputError, abbreviate
from tftrain.metrics.kitti import MIN_OVERLAP, kitti_metrics, kitti_table, too_few_truths
from tftrain.tasks.lidar import kitti


def score_files(truth: Path, results: Path, *, frames: Path | None = None) -> dict[str, float]:
    """Logs KITTI's table of average precisions, and returns its 72 values.

    Args:
        truth: The folder of label files, or one that holds label_2/ or training/label_2/.
        results: The folder of result files, or one that holds them in data/, as the devkit asks.
        frames: A list of the frames to score. Without it, every label file is scored.

    Raises:
        InputError: There is no label file, a result file is missing, or a line is malformed.
    """
    truth = _descend(truth, "label_2", "training/label_2")
    results = _descend(results, "data")
    if frames:
        names = [f"{frame}.txt" for frame in kitti.read_frame_list(frames)]
    else:
        names = [path.name for path in folders.entries(truth) if path.suffix == ".txt"]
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
    metrics = kitti_metrics(truths, detections)
    log.info(f"{len(names):,} frames\n{kitti_table(metrics)}")
    remark = too_few_truths(truths, list(MIN_OVERLAP))
    if remark:
        log.info(remark)
    return metrics


def _descend(folder: Path, *subfolders: str) -> Path:
    """Returns the first of the subfolders that exists, or else the folder itself."""
    for name in subfolders:
        if (folder / name).is_dir():
            return folder / name
    return folder
