"""Scores a file of results against AVA's annotations. It needs no TensorFlow."""

from pathlib import Path

from tftrain.console import log
from tftrain.errors import InputError
from tftrain.metrics.frame_map import class_precisions
from tftrain.tasks.action import ava
from tftrain.tasks.action.label_map import read_label_map


def score_files(
    truth: Path,
    results: Path,
    *,
    label_map: Path | None = None,
    frames: Path | None = None,
    excluded: Path | None = None,
) -> dict[str, float]:
    """Logs and returns frame-mAP as "map", and each class's average precision as "ap/NAME".

    Args:
        truth: AVA's annotations.
        results: Rows in the same form, with a score in place of the person's id.
        label_map: A .pbtxt file that names the classes to score. Without it, all ids are scored.
        frames: A list of the only key frames to score.
        excluded: A list of key frames to leave out.

    Raises:
        InputError: If a file has a bad row, or no true box is left to score.
    """
    names = read_label_map(label_map) if label_map else {}
    true_rows = ava.read_rows(truth)
    result_rows = ava.read_rows(results, scored=True)
    if excluded:
        excluded_keys = ava.read_timestamps(excluded)
        true_rows = [row for row in true_rows if row.key not in excluded_keys]
        result_rows = [row for row in result_rows if row.key not in excluded_keys]
    if frames:
        included_keys = ava.read_timestamps(frames)
        true_rows = [row for row in true_rows if row.key in included_keys]
        result_rows = [row for row in result_rows if row.key in included_keys]
    if names:
        _log_unmapped_rows(truth, true_rows, names)

    precisions = class_precisions(
        ava.as_boxes(true_rows), ava.as_boxes(result_rows), list(names) or None
    )
    if not precisions:
        raise InputError(
            f"{truth} has no box to score. Check --label_map, --frames and --excluded."
        )
    metrics = {"map": sum(precisions.values()) / len(precisions)}
    for action_id, precision in precisions.items():
        metrics[f"ap/{names.get(action_id, action_id)}"] = precision
    log.info("\n".join(f"{value:.8f}  {name}" for name, value in metrics.items()))
    return metrics


def _log_unmapped_rows(truth: Path, rows: list[ava.Row], names: dict[int, str]) -> None:
    known = {ava.NO_ACTION, *names}
    unmapped = [row for row in rows if row.action_id not in known]
    if unmapped:
        log.info(
            f"{len(unmapped):,} rows of {truth} have ids that the label map lacks, and are not "
            f"scored. The first is line {unmapped[0].line}."
        )
