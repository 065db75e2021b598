"""The config keys of the `action` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    CLASS_KEYS,
    CLIP_KEYS,
    PIXEL_KEYS,
    SHARED_KEYS,
    check_clips,
    check_geometry,
)
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError

_KEYS = (
    Key(
        "model.grid",
        7,
        "The side of the grid that ROI align cuts each box to.",
        minimum=1,
        maximum=64,
    ),
    Key(
        "data.max_boxes",
        8,
        "Boxes per clip. Training draws that many; evaluation takes further passes.",
        minimum=1,
        maximum=1024,
    ),
    Key(
        "data.multi_label",
        None,
        "Several labels per box; auto is yes for AVA's files and no for a table.",
        kind=bool,
    ),
    Key(
        "data.box",
        "enclosing",
        "Of a table's boxes per frame: the one round the whole action, or "
        "the one at the clip's end.",
        choices=("enclosing", "end"),
    ),
    Key(
        "data.first_frame", 0, "The number that a table gives to a video's first frame.", maximum=1
    ),
    Key(
        "data.trust_pickle",
        False,
        "Load a pickled DataFrame, which can run any code.",
        free_on_resume=True,
    ),
    Key(
        "data.action_ids",
        (),
        "AVA's id of each class. The run fills it in from the label map.",
        kind=int,
        free_on_resume=True,
    ),
    Key(
        "data.excluded",
        "",
        "AVA's excluded timestamps, if not the usual file.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.start_second",
        None,
        "The timestamp of each video's first frame; auto is 900 for "
        "those cut to AVA's 15 minutes, and otherwise 0.",
        kind=float,
    ),
    Key("data.frame_rate", 30.0, "Frames per second in folders of frames.", minimum=0.001),
    Key(
        "eval.boxes",
        "",
        "A detector's boxes as a CSV, to classify in place of the true ones.",
        is_path=True,
        prefers_data_root=False,
        per_host=True,
        free_on_resume=True,
    ),
    Key("eval.min_score", 0.8, "The least score of a detector's box.", free_on_resume=True),
)


def _check_batch_norm(config: ConfigDict) -> None:
    if config.bn.sync:
        raise InputError("bn.sync cannot leave padding boxes out of its statistics. Turn it off.")


SPEC = TaskSpec(
    keys=(*SHARED_KEYS, *CLASS_KEYS, *PIXEL_KEYS, *CLIP_KEYS, *_KEYS),
    rules=(check_geometry, check_clips, _check_batch_norm),
)
