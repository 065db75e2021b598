"""The config keys of the `image` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    CLASS_KEYS,
    CROPS_KEY,
    IMAGE_MODEL_KEYS,
    LAYOUT_KEYS,
    MIXING_KEYS,
    PIXEL_KEYS,
    SHARED_KEYS,
    VIEW_KEYS,
    check_geometry,
    check_image_model,
    check_pixel_range,
)
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError

_KEYS = (
    Key(
        "model.probes",
        (),
        "Freeze the backbone, and train a linear probe on each of these stages of it.",
        choices=("stem", "stage1", "stage2", "stage3", "stage4", "pool"),
    ),
    Key(
        "data.multi_label",
        None,
        "Whether an image may have several labels. With auto, the label file decides.",
        kind=bool,
    ),
    Key(
        "data.train_limit",
        0,
        "Use only this many training images, from the start of the split. With 0, all are used.",
    ),
    Key(
        "data.eval_limit",
        0,
        "Use only this many evaluation images, from the start of the split. With 0, all are used.",
    ),
    Key(
        "train.focal_gamma",
        0.0,
        "With several labels per image, use the focal loss with this exponent. With 0, the loss is "
        "plain cross-entropy.",
    ),
    Key(
        "train.focal_alpha",
        None,
        "With several labels per image, positive labels have this weight, and negative ones 1 "
        "minus it. With auto, both weigh 1.",
        kind=float,
        maximum=1,
    ),
    CROPS_KEY,
)


def _check_probes(config: ConfigDict) -> None:
    if config.model.name != "resnet" and config.model.probes:
        raise InputError(
            "model.probes are defined on the stages of model.name=resnet only. Clear them. To "
            "train only the head of another backbone, set train.trainable=head."
        )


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
        *IMAGE_MODEL_KEYS,
        *_KEYS,
    ),
    rules=(check_geometry, check_image_model, check_pixel_range, _check_probes),
)
