"""The clips that `predict` classifies, in videos that have no labels."""

import math
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from tftrain.console import log
from tftrain.data.labels import folders
from tftrain.data.store_paths import as_path
from tftrain.data.videos.frames import duration
from tftrain.data.videos.listing import unlabelled_clips
from tftrain.errors import InputError, UnreadableError
from tftrain.tasks.action import ava
from tftrain.tasks.action.annotation_files import is_annotation_folder
from tftrain.tasks.action.clips import AnnotatedClip, ava_clips, table_clips
from tftrain.tasks.action.table import read_actions
from tftrain.tasks.action.table_columns import is_action_table
from tftrain.tasks.action.table_files import TABLE_SUFFIXES
from tftrain.tasks.action.videos import VideoFinder

_WHOLE_FRAME = (0.0, 0.0, 1.0, 1.0)


def clips_to_classify(path: Path, config: ConfigDict) -> list[AnnotatedClip]:
    """Returns the clips and boxes that `predict`'s input stands for.

    Args:
        path: A file of boxes with the videos below its folder, or a video, or a folder of videos.
        config: For videos, `eval.boxes` names the boxes. Without it, each frame is one box.
    """
    if folders.suffix_of(path.name) in TABLE_SUFFIXES:
        root = path.parent.parent if is_annotation_folder(path.parent) else path.parent
        return _listed_clips(path, VideoFinder(root), config, skip_missing_videos=False)
    if config.eval.boxes:
        boxes_file = as_path(config.data.root) / config.eval.boxes
        return _listed_clips(boxes_file, VideoFinder(path), config, skip_missing_videos=True)
    log.warning(
        "With no boxes, the whole frame counts as one person, once a second. "
        "Pass a detector's with --config.eval.boxes=FILE.csv."
    )
    return _whole_frame_clips(path, config.data.frame_rate)


def _listed_clips(
    path: Path, videos: VideoFinder, config: ConfigDict, *, skip_missing_videos: bool
) -> list[AnnotatedClip]:
    """The clips in a table or in rows of AVA's form. Any labels that they have are ignored."""
    data = config.data
    path_column = data.get("path_column", "")
    if is_action_table(path, path_column):
        actions, _ = read_actions(
            path,
            trust_pickle=data.trust_pickle,
            labelled=False,
            path_column=path_column,
            label_column=data.get("label_column", ""),
        )
        if skip_missing_videos:
            present = videos.present(action.video for action in actions)
            actions = [action for action in actions if action.video in present]
        all_in_first_class = {action.label: 0 for action in actions}
        clips = table_clips(path, actions, all_in_first_class, videos, data)
    else:
        scored = ava.has_scores(path)
        rows = ava.read_rows(path, scored=scored, labelled=False)
        if scored:
            rows = [row for row in rows if row.score >= config.eval.min_score]
        if skip_missing_videos:
            present = videos.present(row.key.video for row in rows)
            rows = [row for row in rows if row.key.video in present]
        clips = ava_clips(path, rows, {}, videos, data)
    if not clips:
        raise InputError(
            f"{path} has no box in {videos.root}. Check eval.boxes and eval.min_score."
        )
    return clips


def _whole_frame_clips(path: Path, frame_rate: float) -> list[AnnotatedClip]:
    """A clip for each whole second within each video, or one at its start if it has none."""
    listing = unlabelled_clips(path)
    clips = []
    for item in listing.items:
        video = listing.folder / item.path
        name = item.path if video.is_dir() else item.path.rpartition(".")[0]
        try:
            length = duration(video, frame_rate, exact=True)
        except UnreadableError:
            length = 0  # It is named when its one clip fails to load.
        seconds = range(1, math.ceil(length)) if length > 1 else [0]
        for second in seconds:
            key = ava.FrameKey(name, second)
            boxes = np.array([_WHOLE_FRAME])
            clips.append(AnnotatedClip(key, video, boxes, labels=[[]], second=second))
    return clips
