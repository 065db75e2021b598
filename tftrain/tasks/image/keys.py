"""The config keys of the `image` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    CLASS_KEYS,
    CROPS_KEY,
    IMAGE_MODEL_KEYS,
    PIXEL_KEYS,
    SHARED_KEYS,
    check_geometry,
    check_image_model,
)
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError

_KEYS = (
    Key(
        "model.probes",
        (),
        "Freeze the backbone and train a linear head on each of these.",
        choices=("stem", "stage1", "stage2", "stage3", "stage4", "pool"),
    ),
    Key(
        "data.multi_label",
        None,
        "Several labels per image; auto goes by the label file.",
        kind=bool,
    ),
    Key("data.train_limit", 0, "Use only this many training images, the first; 0 is all."),
    Key("data.eval_limit", 0, "The same for evaluation."),
    Key("train.mixup", 0.0, "Mixup's alpha; 0 is no mixup."),
    Key("train.focal_gamma", 0.0, "With several labels, the focal loss's exponent; 0 is plain."),
    Key(
        "train.focal_alpha",
        None,
        "The weight of positives against 1 minus it for negatives; auto weighs both 1.",
        kind=float,
        maximum=1,
    ),
    CROPS_KEY,
)


def _check_probes(config: ConfigDict) -> None:
    if config.model.name != "resnet" and config.model.probes:
        raise InputError("model.probes are defined on the stages of model.name=resnet only.")


SPEC = TaskSpec(
    keys=(*SHARED_KEYS, *CLASS_KEYS, *PIXEL_KEYS, *IMAGE_MODEL_KEYS, *_KEYS),
    rules=(check_geometry, check_image_model, _check_probes),
)
