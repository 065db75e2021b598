"""The config keys of the `video` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    BACKBONE_KEYS,
    CLASS_KEYS,
    CLIP_KEYS,
    CROPS_KEY,
    LAYOUT_KEYS,
    MIXING_KEYS,
    PIXEL_KEYS,
    SHARED_KEYS,
    VIDEO_BACKBONES,
    VIEW_KEYS,
    check_clips,
    check_geometry,
    check_pixel_range,
)
from tftrain.config.task_spec import TaskSpec
from tftrain.config.transformer_keys import IMAGE_TRANSFORMERS, VIDEOMAE
from tftrain.errors import InputError
from tftrain.references import is_reference

_FRAME_BACKBONES = ("resnet", *IMAGE_TRANSFORMERS)

_KEYS = (
    Key(
        "model.name",
        default="r2plus1d",
        help="The backbone, or a function that returns your own network. `resnet`, `vit` and "
        "`dinov2` run on each frame, under a temporal head. A transformer in `init.weights` takes "
        "the place of a built-in backbone.",
        choices=(*VIDEO_BACKBONES, VIDEOMAE, *_FRAME_BACKBONES),
        takes_function=True,
    ),
    *BACKBONE_KEYS,
    Key(
        "model.per_frame",
        default=False,
        help="Whether your own network takes single frames, and gets a temporal head.",
    ),
    Key(
        "data.fold",
        default=1,
        help="Which of the three official splits of UCF101 or HMDB51 to use.",
        choices=(1, 2, 3),
    ),
    Key(
        "data.times",
        default=None,
        help="Whether a row of a label file is the stretch of its video between its start and its "
        "end. With auto it is if there are such columns, unless the videos have been cut to them.",
        kind=bool,
        free_on_resume=True,
        in_older_runs=False,
    ),
    Key(
        "data.multi_label",
        default=None,
        help="Whether a video may have several labels. With auto, the label file decides.",
        kind=bool,
    ),
    Key(
        "timeline.hop",
        default=0.5,
        help="The clips of a timeline start this share of a clip's span apart.",
        minimum=0.01,
        maximum=1000,
        free_on_resume=True,
    ),
    Key(
        "timeline.smoothing",
        default=1.0,
        help="A timeline averages each clip's scores with those of all clips whose middles lie "
        "within a window of this many seconds round its own.",
        maximum=10**6,
        free_on_resume=True,
    ),
    Key(
        "timeline.threshold",
        default=None,
        help="A timeline has no event where the smoothed score is below this. With auto, that is "
        "0.5 for several labels, and with one label there is always the likeliest class.",
        kind=float,
        maximum=1,
        free_on_resume=True,
    ),
    Key(
        "eval.clips",
        default=1,
        help="How many evenly spaced clips of each video are evaluated.",
        minimum=1,
        maximum=1000,
        free_on_resume=True,
    ),
    CROPS_KEY,
    Key(
        "eval.stride",
        default=(),
        help="The distance between an evaluation clip's frames. A video's clips cycle through a "
        "list. If it is empty, they take the first of `data.stride`.",
        maximum=10**6,
        kind=int,
        minimum=1,
        free_on_resume=True,
    ),
    Key(
        "multigrid.long_cycle",
        default=False,
        help="Go through four clip shapes, from small to full size, in each stage of the "
        "learning-rate schedule. Smaller clips come in larger batches.",
    ),
    Key(
        "multigrid.short_cycle",
        default=False,
        help="Go through three crop sizes, one per step. Smaller crops come in larger batches.",
    ),
    Key(
        "multigrid.per_epoch",
        default=False,
        help="Run a whole long cycle in every epoch, and not in each stage of the learning-rate "
        "schedule. This needs `multigrid.long_cycle`.",
    ),
    Key(
        "multigrid.stretch",
        default=1.5,
        help="A run with the long cycle takes this many times the epochs of its base schedule, "
        "unless `multigrid.per_epoch` is set.",
        maximum=1000,
        minimum=0.01,
    ),
    Key(
        "multigrid.keep_crop",
        default=False,
        help="The long cycle only shortens the clips, to 1/8, 1/4 and 1/2 of their frames. This "
        "suits small crops. It needs `multigrid.long_cycle`, and no short cycle.",
    ),
    Key(
        "multigrid.zoom",
        default=False,
        help="Let a smaller crop show anything from the whole scene, shrunk, to a part of it at "
        "full scale, as published. Otherwise it always shows the whole scene.",
    ),
    Key(
        "multigrid.bn_group",
        default=8,
        help="Multigrid computes batch-norm statistics over groups of this many clips. The short "
        "cycle makes the groups larger along with the batch.",
        maximum=2**20,
        minimum=1,
    ),
)


def _check_multigrid(config: ConfigDict) -> None:
    multigrid = config.multigrid
    if multigrid.per_epoch and not multigrid.long_cycle:
        raise InputError(
            "multigrid.per_epoch is a form of the long cycle. Set multigrid.long_cycle."
        )
    if multigrid.keep_crop and (multigrid.short_cycle or not multigrid.long_cycle):
        raise InputError(
            "multigrid.keep_crop is a form of the long cycle, and the short cycle changes the "
            "crop. Set multigrid.long_cycle=true and multigrid.short_cycle=false."
        )
    if not multigrid.long_cycle and not multigrid.short_cycle:
        return
    if config.model.name not in VIDEO_BACKBONES:
        raise InputError(
            f"Multigrid needs the batch-norm groups of tftrain's 3D ResNets, and model.name is "
            f"{config.model.name}. Turn off multigrid.long_cycle and multigrid.short_cycle."
        )
    if config.data.views or config.data.balance:
        raise InputError(
            "Multigrid has its own shapes and order. Set data.views=0 and data.balance=false."
        )
    if config.train.steps_per_call > 1:
        raise InputError("Multigrid changes shape at every step. Set train.steps_per_call=1.")
    if config.bn.sync:
        raise InputError("Multigrid has batch-norm groups of its own. Turn off bn.sync.")
    tower_size = config.train.tower_size
    if tower_size > multigrid.bn_group and tower_size % multigrid.bn_group:
        raise InputError(
            f"multigrid.bn_group ({multigrid.bn_group}) must divide train.tower_size "
            f"({tower_size}). Change either."
        )


def _check_per_frame(config: ConfigDict) -> None:
    if config.model.per_frame and not is_reference(config.model.name):
        raise InputError(
            "model.per_frame is for your own network. Turn it off. Of ours, model.name=resnet, vit "
            "and dinov2 run on each frame."
        )
    takes_frames = config.model.per_frame or config.model.name in _FRAME_BACKBONES
    if takes_frames and config.data.frames < 2:
        raise InputError("The temporal head compares frames. Set data.frames to 2 or more.")


SPEC = TaskSpec(
    headline="top1, or map with several labels",
    training_score="metric/accuracy",
    keys=(
        *SHARED_KEYS,
        *CLASS_KEYS,
        *LAYOUT_KEYS,
        *PIXEL_KEYS,
        *VIEW_KEYS,
        *MIXING_KEYS,
        *CLIP_KEYS,
        *_KEYS,
    ),
    rules=(check_geometry, check_clips, check_pixel_range, _check_multigrid, _check_per_frame),
)
