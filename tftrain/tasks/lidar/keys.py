"""The config keys of the `lidar` task, and the rules that span them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.rules import factors
from tftrain.config.shared_keys import SHARED_KEYS
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError, abbreviate, suggestion
from tftrain.metrics.boxes import box_table
from tftrain.metrics.kitti import kitti_table

CUSTOM = "custom"
GRID = "grid"
AUTO = "auto"

_KITTI_TYPES = ("Car", "Pedestrian", "Cyclist")
_USUAL_OVERLAP = 0.5
_WINDOW_MULTIPLE = 8

_KEYS = (
    Key(
        "model.name",
        "3dssd",
        "The detector is the published 3DSSD, a smaller one that two CPU cores can train, or a "
        "convolutional network on a grid of the ground, which suits a full circle.",
        choices=("3dssd", "3dssd_small", GRID),
    ),
    Key(
        "data.layout",
        "kitti",
        "The scans are KITTI's, with a camera, or those of your own sensor in points/ and labels/.",
        choices=("kitti", CUSTOM),
    ),
    Key(
        "data.types",
        ("Car",),
        "The model detects these classes. In the custom layout they may have any names, and an "
        "empty list means all that the training labels have. Otherwise they are KITTI's. The "
        f"choices are {', '.join(f'`{name}`' for name in _KITTI_TYPES)}.",
    ),
    Key(
        "data.points",
        16384,
        "Each scan is resampled to this many points. For 3DSSD, one with fewer repeats some.",
        minimum=64,
        maximum=2**21,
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


# These are read only in the custom layout.
_CUSTOM_KEYS = (
    Key(
        "data.range",
        (),
        "In the custom layout, the model sees the points between two corners: the least x, y and "
        "z, and then the greatest. An empty list means all round the training boxes.",
        kind=float,
        minimum=None,
    ),
    Key(
        "data.features",
        (AUTO,),
        "In the custom layout, what the model gets of a point besides x, y and z: fields of .pcd "
        "and .ply files by name, and columns of others by their number from 1. `intensity` is that "
        "field under its usual names, or column 4. `auto` takes it if the scans have it.",
    ),
    Key(
        "data.feature_scales",
        (),
        "In the custom layout, each of data.features is divided by its number here. An empty list "
        "means about the largest value of each in the training scans.",
        kind=float,
        minimum=1e-30,
    ),
    Key(
        "data.bin_columns",
        4,
        "In the custom layout, a point of a .bin file has this many float32. nuScenes has 5.",
        minimum=3,
        maximum=16,
        free_on_resume=True,
    ),
    Key(
        "model.cell",
        None,
        "The side of the grid detector's cells, in metres. With auto, it follows from the sizes of "
        "the training boxes.",
        kind=float,
        minimum=1e-6,
    ),
    Key(
        "data.window",
        128,
        "The grid detector trains on a square of each scene, with this many cells a side.",
        minimum=16,
        maximum=2048,
    ),
    Key(
        "eval.overlap",
        (),
        "In the custom layout, a detection needs this IoU with a true box. Items have the form "
        "`CLASS=IOU`, and a plain number is for all other classes. Without one they need "
        f"{_USUAL_OVERLAP}.",
        free_on_resume=True,
    ),
)


def min_overlaps(items: Sequence[str], classes: Sequence[str]) -> dict[str, float]:
    """Returns the least IoU of a match for each class, from items as `eval.overlap` has them."""
    stated = _stated_overlaps(items)
    usual = stated.pop(AUTO, _USUAL_OVERLAP)
    spelling = {name.casefold(): name for name in classes}
    stated = {
        name if name in classes else spelling.get(name.casefold(), name): overlap
        for name, overlap in stated.items()
    }
    for name in stated.keys() - set(classes):
        raise InputError(
            f"eval.overlap names {name!r}, and the classes are {abbreviate(classes)}."
            + suggestion(name, classes)
        )
    return {name: stated.get(name, usual) for name in classes}


def check_paste(paste: Sequence[int], classes: Sequence[str]) -> None:
    """Refuses a `data.paste` that does not say how many to paste of each class."""
    if len(paste) not in (0, 1, len(classes)):
        raise InputError(
            f"data.paste has {len(paste)} numbers and data.types {len(classes)} classes. "
            "Give one number, or one per class."
        )


def _stated_overlaps(items: Sequence[str]) -> dict[str, float]:
    """A plain number stands under `AUTO`."""
    stated = factors([item if "=" in item else f"{AUTO}={item}" for item in items], "eval.overlap")
    if not all(0 < overlap <= 1 for overlap in stated.values()):
        raise InputError("eval.overlap takes fractions above 0, as in 0.5,truck=0.7.")
    return stated


def _check_classes(config: ConfigDict) -> None:
    data = config.data
    is_kitti = data.layout != CUSTOM
    if (is_kitti and not data.types) or len(set(data.types)) < len(data.types):
        raise InputError("data.types must name each class once, as in Car,Pedestrian.")
    for name in data.types:
        if is_kitti and name not in _KITTI_TYPES:
            raise InputError(
                f"data.types must be one of {', '.join(_KITTI_TYPES)}, not {name!r}."
                f"{suggestion(name, _KITTI_TYPES)} For other classes, use --config=lidar/custom."
            )
    if data.types:
        check_paste(data.paste, data.types)


def _check_custom(config: ConfigDict) -> None:
    data = config.data
    if data.layout != CUSTOM:
        changed = [key.name for key in _CUSTOM_KEYS if config[key.name] != key.default]
        if config.model.name == GRID:
            changed.append(f"model.name={GRID}")
        if changed:
            raise InputError(
                f"{changed[0]} needs data.layout=custom, as --config=lidar/custom has it."
            )
    low, high = data.range[:3], data.range[3:]
    if data.range and (len(data.range) != 6 or any(a >= b for a, b in zip(low, high, strict=True))):
        raise InputError(
            "data.range takes the least x, y and z, and then the greatest, such as "
            "-30,-30,-2,30,30,4."
        )
    if data.window % _WINDOW_MULTIPLE:
        raise InputError(f"data.window is {data.window}. Make it a multiple of {_WINDOW_MULTIPLE}.")
    _stated_overlaps(config.eval.overlap)


def _result_table(metrics: Mapping[str, Any]) -> str:
    return box_table(metrics) or kitti_table(metrics)


def _check_clearance(config: ConfigDict) -> None:
    if len(config.data.clearance) != 3:
        raise InputError("data.clearance takes a length, a height and a width, such as 0.5,2,0.5.")


SPEC = TaskSpec(
    headline="3D AP: in KITTI of moderate boxes over 40 recalls, and otherwise map_3d",
    training_score="",
    keys=(*SHARED_KEYS, *_KEYS, *_CUSTOM_KEYS),
    rules=(_check_classes, _check_clearance, _check_custom),
    predicts_to_folder=True,
    result_table=_result_table,
)
