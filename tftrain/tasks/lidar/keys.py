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
        "Objects of other frames are pasted into a training scene until it has this many of a "
        "class. Give one number, or one for each of data.types.",
        maximum=100,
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


SPEC = TaskSpec(
    headline="3D AP of moderate boxes, over 40 recalls",
    keys=(*SHARED_KEYS, *_KEYS),
    rules=(_check_classes,),
    predicts_to_folder=True,
    result_table=kitti_table,
)
