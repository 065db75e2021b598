"""The moments to classify in videos that have no labels."""

import collections
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.data.labels.tables import read_table
from tftrain.data.videos import frames as video_frames
from tftrain.data.videos.frames import unlabelled_clips
from tftrain.errors import InputError, UnreadableError
from tftrain.tasks.action import ava
from tftrain.tasks.action.clips import AnnotatedClip, Videos, ava_moments, table_moments
from tftrain.tasks.action.table import TABLE_SUFFIXES, is_action_table, read_actions


def unlabelled_moments(path: Path, config: ConfigDict) -> list[AnnotatedClip]:
    """`path` is a file of boxes with the videos below its folder, or else videos."""
    if folders.suffix_of(path.name) in TABLE_SUFFIXES:
        is_apart = "annotation" in path.parent.name.lower()
        return _listed(path, Videos(path.parents[is_apart]), config, only_found=False)
    if config.eval.boxes:
        boxes = Path(config.data.root) / config.eval.boxes
        return _listed(boxes, Videos(path), config, only_found=True)
    log.warning(
        "With no boxes, the whole frame counts as one person, once a second. "
        "Pass a detector's with --config.eval.boxes=FILE.csv."
    )
    listing, moments = unlabelled_clips(path), []
    for item in listing.items:
        video = listing.folder / item.path
        try:
            length = video_frames.duration(video, config.data.frame_rate, exact=True)
        except UnreadableError:
            length = 0  # It is named when its one moment fails to load.
        name = item.path if video.is_dir() else item.path.rpartition(".")[0]
        for second in range(1, int(np.ceil(length))) or [0]:
            moments.append(
                AnnotatedClip((name, second), video, np.array([[0.0, 0, 1, 1]]), [[]], second)
            )
    return moments


def _listed(
    path: Path, videos: Videos, config: ConfigDict, only_found: bool
) -> list[AnnotatedClip]:
    data = config.data
    if is_action_table(path):
        actions = read_actions(path, data.trust_pickle, labelled=False)
        actions = [x for x in actions if not only_found or videos.find(x.video)]
        moments = table_moments(path, actions, collections.defaultdict(int), videos, data)
    else:
        # A detector leaves the action empty. Annotations end in a person's id, not in a score.
        table = read_table(path)
        cells = table.rows[0][1]
        scored = "score" in "".join(table.header).lower() or (len(cells) == 8 and not cells[6])
        scored |= len(cells) > 6 and "." in cells[-1]
        rows = ava.read_rows(path, scored, labelled=False)
        rows = [x for x in rows if not scored or x.score >= config.eval.min_score]
        rows = [x for x in rows if not only_found or videos.find(x.key[0])]
        moments = ava_moments(path, rows, {}, videos, data)
    if not moments:
        raise InputError(
            f"{path} has no box in {videos.root}. Check eval.boxes and eval.min_score."
        )
    return moments
