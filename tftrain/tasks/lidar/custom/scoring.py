"""Scores result files against the labels of one's own sensor. It needs no TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.data.labels.label_text import clean_labels
from tftrain.data.labels.listing import in_order
from tftrain.errors import InputError, abbreviate
from tftrain.metrics.boxes import Boxes, box_metrics, box_table
from tftrain.tasks.lidar.custom.frames import boxes_for_model
from tftrain.tasks.lidar.custom.labels import Objects, read_objects
from tftrain.tasks.lidar.custom.layout import read_scan_list, text_files
from tftrain.tasks.lidar.keys import min_overlaps


def score_files(
    truth: Path,
    results: Path,
    *,
    frames: Path | None = None,
    overlaps: Sequence[str] = (),
    classes: Sequence[str] = (),
) -> dict[str, float]:
    """Logs and returns what an evaluation in the custom layout does.

    Args:
        truth: The folder of label files.
        results: One with a file of the same name for each, whose lines end in a score.
        frames: A list of the only scans to score.
        overlaps: As `eval.overlap` has them.
        classes: The only ones to score. By default, those of the labels.
    """
    for folder in (truth, results):
        if not folder.is_dir():
            raise InputError(f"{folder} is a file. Name the folder that has a .txt for each scan.")
    label_files = text_files(folders.child(truth, ["labels"]) or truth)
    result_files = text_files(results)
    stems = read_scan_list(frames, label_files, truth) if frames else list(label_files)
    if missing := [f"{stem}.txt" for stem in stems if stem not in result_files]:
        raise InputError(
            f"{results} lacks {abbreviate(missing)}. A scan with no detections needs an empty "
            "file. To score only some scans, list them in --frames."
        )
    labelled = [read_objects(label_files[stem]) for stem in stems]
    found = [read_objects(result_files[stem], are_results=True) for stem in stems]
    spelling = clean_labels([*_names_in(labelled + found), *classes], truth)
    present = in_order([spelling[name] for name in _names_in(labelled)])
    wanted = {spelling[name] for name in classes}
    classes = [name for name in present if name in wanted or not wanted]
    if not classes:
        raise InputError(f"{truth} has no box to score. Check --truth, --frames and --classes.")
    numbers = {name: classes.index(own) for name, own in spelling.items() if own in classes}
    found_classes = {spelling[name] for name in _names_in(found)}
    if unknown := sorted(found_classes - set(present)):
        log.warning("%s", f"No label has the class of these results: {abbreviate(unknown)}.")
    if missed := [name for name in classes if name not in found_classes]:
        log.warning(
            "%s",
            f"No result is of {abbreviate(missed)}, which counts as an AP of 0. If the detector "
            "has other classes, name them in --classes.",
        )

    def as_boxes(objects: Objects) -> Boxes:
        labels = np.array([numbers.get(name, -1) for name in objects.names])
        return Boxes(boxes_for_model(objects.boxes), labels, objects.scores)

    metrics = box_metrics(
        list(map(as_boxes, labelled)), list(map(as_boxes, found)), min_overlaps(overlaps, classes)
    )
    log.info("%s", box_table(metrics))
    return metrics


def _names_in(scans: Sequence[Objects]) -> list[str]:
    return [name for objects in scans for name in objects.names.tolist()]
