"""The config keys of the `lidar` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    SHARED_KEYS,
)
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError
from tftrain.metrics.kitti import kitti_table

_KEYS = (
    Key("model.name", "3dssd", "The detector.", choices=("3dssd", "3dssd_small")),
    Key("data.types", ("Car",), "The classes to detect.", choices=("Car", "Pedestrian", "Cyclist")),
    Key(
        "data.points",
        16384,
        "Points per scan, drawn or repeated to this number.",
        minimum=64,
        maximum=2**18,
    ),
    Key(
        "data.paste",
        (15,),
        "Paste objects until a frame has this many: one number, or one per class.",
        maximum=100,
    ),
    Key("data.flip", True, "Mirror half of the training scenes."),
    Key(
        "data.object_rotate",
        60.0,
        "In half of them, turn each object by up to this many degrees.",
        maximum=180,
    ),
    Key("data.object_shift", 1.0, "And shift it with this deviation, in metres."),
    Key("data.rotate", 45.0, "In half, turn the scene by up to this many degrees.", maximum=180),
    Key("data.zoom", 0.1, "In half, scale it by up to this much.", maximum=0.9),
    Key("eval.min_score", 0.3, "The least score of a detection.", maximum=1, free_on_resume=True),
    Key(
        "eval.nms_overlap",
        0.1,
        "Suppress a box that overlaps a better one by more than this.",
        maximum=1,
        free_on_resume=True,
    ),
    Key(
        "eval.max_boxes",
        100,
        "The most detections per frame and class.",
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
    keys=(*SHARED_KEYS, *_KEYS),
    rules=(_check_classes,),
    predicts_to_folder=True,
    result_table=kitti_table,
)
