"""The config keys of the `action` task."""

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    CLASS_KEYS,
    CLIP_KEYS,
    LAYOUT_KEYS,
    PIXEL_KEYS,
    SHARED_KEYS,
    VIDEO_BACKBONES,
    check_clips,
    check_geometry,
)
from tftrain.config.task_spec import TaskSpec

_KEYS = (
    Key("model.name", "r2plus1d", "The video backbone.", choices=VIDEO_BACKBONES),
    Key(
        "model.grid",
        7,
        "ROI align resamples each box to a square grid with this many cells a side.",
        minimum=1,
        maximum=64,
    ),
    Key(
        "data.max_boxes",
        8,
        "An example holds this many boxes. Of a clip with more people, training draws a sample, "
        "and evaluation makes several examples.",
        minimum=1,
        maximum=1024,
    ),
    Key(
        "data.multi_label",
        None,
        "Whether a person may have several labels. With auto, it is true for AVA's files and false "
        "for a table.",
        kind=bool,
    ),
    Key(
        "data.box",
        "enclosing",
        "Where a table has a box for each frame, a clip takes either the box that encloses all "
        "those of the action, or the box at the clip's end.",
        choices=("enclosing", "end"),
    ),
    Key(
        "data.first_frame",
        0,
        "A table's frame numbers count from this number, which is 0 or 1.",
        maximum=1,
    ),
    Key(
        "data.trust_pickle",
        default=False,
        help="Allow a table that is a pickled DataFrame. Loading a pickle can run any code.",
        free_on_resume=True,
    ),
    Key(
        "data.action_ids",
        (),
        "Lists AVA's action id for each class. A run fills it in from the label map.",
        kind=int,
        free_on_resume=True,
    ),
    Key(
        "data.excluded",
        "",
        "Names a CSV file of AVA's key frames to leave out. If it is empty, the CSV files with "
        "`excluded` in their names are used.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.start_second",
        None,
        "In AVA's files, each video's first frame has this timestamp. With auto, it is 900 for a "
        "video that is cut to AVA's 15 minutes, and otherwise 0.",
        kind=float,
    ),
    Key(
        "data.frame_rate",
        30.0,
        "A video that is stored as a folder of frames has this many frames per second.",
        minimum=0.001,
    ),
    Key(
        "eval.boxes",
        "",
        "Names a CSV file of a detector's boxes, which are classified in place of the true ones.",
        is_path=True,
        prefers_data_root=False,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "eval.min_score",
        0.8,
        "A detector's box is skipped if its score is below this.",
        free_on_resume=True,
    ),
)

SPEC = TaskSpec(
    headline="accuracy, or map with several labels",
    training_score="metric/accuracy",
    keys=(*SHARED_KEYS, *CLASS_KEYS, *LAYOUT_KEYS, *PIXEL_KEYS, *CLIP_KEYS, *_KEYS),
    rules=(check_geometry, check_clips),
)
