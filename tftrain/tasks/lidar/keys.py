"""The config keys of the `lidar` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import SHARED_KEYS
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError
from tftrain.metrics.kitti import kitti_table

_KEYS = (
    Key(
        "model.name",
        "3dssd",
        "The detector is the published 3DSSD, or a smaller one that two CPU cores can train.",
        choices=("3dssd", "3dssd_small"),
    ),
    Key(
        "data.types",
        ("Car",),
        "The model detects these of KITTI's classes.",
        choices=("Car", "Pedestrian", "Cyclist"),
    ),
    Key(
        "data.points",
        16384,
        "Each scan is resampled to this many points, with repeats if it has fewer.",
        minimum=64,
        maximum=2**18,
    ),
    Key(
        "data.paste",
        (15,),
        "Objects of other frames are pasted into each training scene. This is their number for a "
        "class, as data.paste_mode counts it. Give one number, or one for each of data.types.",
        maximum=100,
    ),
    Key(
        "data.paste_mode",
        "fill",
        "With fill, pasting draws as many objects as a scene lacks of data.paste. With add, it "
        "draws that many whatever the scene has.",
        choices=("fill", "add"),
    ),
    Key(
        "data.object_margin",
        0.0,
        "An object that is pasted or moved takes along the points in its box, once that is longer, "
        "higher and wider by this many metres.",
        maximum=10,
    ),
    Key(
        "data.clearance",
        (0.0, 0.0, 0.0),
        "In training scenes, the background is removed from each target's box, once that has grown "
        "by these metres in length, height and width. A pasted object needs that room too.",
        maximum=10,
    ),
    Key(
        "data.skip_empty_frames",
        default=False,
        help="Training skips the frames that have no box of data.types. Evaluation never does.",
    ),
    Key("data.flip", default=True, help="Half of the training scenes are mirrored left to right."),
    Key(
        "data.object_rotate",
        60.0,
        "In half of the training scenes, each object is rotated by up to this many degrees.",
        maximum=180,
    ),
    Key(
        "data.object_shift",
        1.0,
        "In half of the training scenes, each object is shifted along the ground with this "
        "standard deviation, in metres.",
    ),
    Key(
        "data.rotate",
        45.0,
        "Half of the training scenes are rotated about the vertical by up to this many degrees.",
        maximum=180,
    ),
    Key(
        "data.zoom",
        0.1,
        "Half of the training scenes are scaled up or down by up to this fraction.",
        maximum=0.9,
    ),
    Key(
        "train.class_reduction",
        "sum",
        "A candidate's class loss is either the sum or the mean over data.types.",
        choices=("sum", "mean"),
    ),
    Key(
        "eval.min_score",
        0.3,
        "A detection that scores less than this is dropped.",
        maximum=1,
        free_on_resume=True,
    ),
    Key(
        "eval.nms_overlap",
        0.1,
        "Non-maximum suppression drops a box whose bird's-eye IoU with a better box of its class "
        "is above this.",
        maximum=1,
        free_on_resume=True,
    ),
    Key(
        "eval.max_boxes",
        100,
        "A frame keeps at most this many detections of each class.",
        maximum=10**5,
        minimum=1,
        free_on_resume=True,
    ),
)


def _check_classes(config: ConfigDict) -> None:
    data = config.data
    if not data.types or len(set(data.types)) < len(data.types):
        raise InputError("data.types must name each class once, as in Car,Pedestrian.")
    if len(data.paste) not in (0, 1, len(data.types)):
        raise InputError(
            f"data.paste has {len(data.paste)} numbers and data.types {len(data.types)} classes. "
            "Give one number, or one per class."
        )


def _check_clearance(config: ConfigDict) -> None:
    if len(config.data.clearance) != 3:
        raise InputError("data.clearance takes a length, a height and a width, such as 0.5,2,0.5.")


SPEC = TaskSpec(
    headline="3D AP of moderate boxes, over 40 recalls",
    keys=(*SHARED_KEYS, *_KEYS),
    rules=(_check_classes, _check_clearance),
    predicts_to_folder=True,
    result_table=kitti_table,
)
