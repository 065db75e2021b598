"""The config keys of the `reid` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    CLASS_KEYS,
    IMAGE_MODEL_KEYS,
    PIXEL_KEYS,
    SHARED_KEYS,
    check_geometry,
    check_image_model,
)
from tftrain.config.task_spec import TaskSpec
from tftrain.errors import InputError

_KEYS = (
    Key("model.embedding", 128, "The embedding's width; 0 uses the backbone's features."),
    Key(
        "model.proxies",
        "",
        "A .npy file of first proxies, [identities, width].",
        free_on_resume=True,
    ),
    Key(
        "data.query",
        "",
        "The queries' folder or list file, if not the usual one.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.sampler",
        "auto",
        "`pk` fills a tower with P identities of K images; auto takes what the losses need.",
        choices=("auto", "shuffle", "pair", "pk"),
    ),
    Key("data.images_per_identity", 4, "That K.", minimum=2),
    Key(
        "data.turns",
        1,
        "Count each half turn (2) or quarter turn (4) of an identity as another "
        "one, which helps when there are few.",
        choices=(1, 2, 4),
    ),
    Key("train.margin", 0.3, "The triplet loss's margin; 0 is the soft margin."),
    Key("train.loss_weights", (), "Items `LOSS=WEIGHT`; the rest weigh 1."),
    Key(
        "eval.distance",
        "cosine",
        "What ranks the gallery.",
        choices=("cosine", "euclidean"),
        free_on_resume=True,
    ),
    Key(
        "eval.same_camera", False, "Count matches from the query's own camera.", free_on_resume=True
    ),
)


def _check_quarter_turns(config: ConfigDict) -> None:
    if config.data.turns == 4 and len(set(config.data.crop)) > 1:
        raise InputError("data.turns=4 needs a square data.crop. Set data.turns to 1 or 2.")


SPEC = TaskSpec(
    keys=(*SHARED_KEYS, *CLASS_KEYS, *PIXEL_KEYS, *IMAGE_MODEL_KEYS, *_KEYS),
    rules=(check_geometry, check_image_model, _check_quarter_turns),
)
