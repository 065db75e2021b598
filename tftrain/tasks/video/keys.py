"""The config keys of the `video` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    CLASS_KEYS,
    CLIP_KEYS,
    CROPS_KEY,
    PIXEL_KEYS,
    SHARED_KEYS,
    check_clips,
    check_geometry,
)
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError

_KEYS = (
    Key("data.fold", 1, "Which of UCF101's or HMDB51's splits to use.", choices=(1, 2, 3)),
    Key(
        "eval.clips",
        1,
        "Clips per video, evenly spaced.",
        minimum=1,
        maximum=1000,
        free_on_resume=True,
    ),
    CROPS_KEY,
    Key(
        "eval.stride",
        (),
        "Their strides, taken in turn; empty is the first of `data.stride`.",
        kind=int,
        minimum=1,
        free_on_resume=True,
    ),
    Key("multigrid.long_cycle", False, "Go through four clip shapes in each learning-rate stage."),
    Key("multigrid.short_cycle", False, "Go through three crop sizes, one per step."),
    Key("multigrid.per_epoch", False, "Run a whole long cycle in every epoch instead."),
    Key(
        "multigrid.stretch",
        1.5,
        "How many times the base epochs a long-cycle run takes.",
        minimum=0.01,
    ),
    Key(
        "multigrid.bn_group",
        8,
        "Clips per batch-norm group, before the short cycle's factor.",
        minimum=1,
    ),
)


def _check_multigrid(config: ConfigDict) -> None:
    multigrid, tower_size = config.multigrid, config.train.tower_size
    if multigrid.per_epoch and not multigrid.long_cycle:
        raise InputError(
            "multigrid.per_epoch is a form of the long cycle. Set multigrid.long_cycle."
        )
    if multigrid.long_cycle or multigrid.short_cycle:
        if config.train.steps_per_call > 1:
            raise InputError("Multigrid changes shape at every step. Set train.steps_per_call=1.")
        if config.bn.sync:
            raise InputError("Multigrid has batch-norm groups of its own. Turn off bn.sync.")
        if tower_size > multigrid.bn_group and tower_size % multigrid.bn_group:
            raise InputError(
                f"multigrid.bn_group ({multigrid.bn_group}) must divide train.tower_size "
                f"({tower_size}). Change either."
            )


SPEC = TaskSpec(
    keys=(*SHARED_KEYS, *CLASS_KEYS, *PIXEL_KEYS, *CLIP_KEYS, *_KEYS),
    rules=(check_geometry, check_clips, _check_multigrid),
)
