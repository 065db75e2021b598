"""The config keys of the `reid` task, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.shared_keys import (
    CLASS_KEYS,
    IMAGE_MODEL_KEYS,
    LAYOUT_KEYS,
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
        "model.embedding",
        128,
        "The embedding has this many dimensions. With 0, it is the backbone's features.",
        maximum=2**16,
    ),
    Key(
        "model.last_stride",
        2,
        "The last stage of the ResNet has this stride. With 1, its map is twice as high and wide.",
        choices=(1, 2),
    ),
    Key(
        "model.bn_neck",
        default=False,
        help="End the embedding in batch norm (BNNeck). The triplet loss reads it before that, and "
        "the other losses and the search after it.",
    ),
    Key(
        "model.stripes",
        1,
        "The backbone's last map is cut into this many horizontal stripes. Each gives a part of "
        "the embedding, and has a classifier of its own.",
        minimum=1,
        maximum=64,
    ),
    Key(
        "model.proxies",
        "",
        "Names a .npy file of initial proxies for the `proxy_nca` loss, of shape [identities, "
        "embedding width].",
        free_on_resume=True,
    ),
    Key(
        "data.query",
        "",
        "Names the folder or list file of the query images, if it is not the usual one.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.sampler",
        "auto",
        "Chooses the images of a tower: `shuffle` takes any, `pair` takes pairs of which half "
        "match, `pk` takes P identities with K images each, and `auto` takes what the losses need.",
        choices=("auto", "shuffle", "pair", "pk"),
    ),
    Key(
        "data.images_per_identity",
        4,
        "The `pk` sampler puts this many images, K, of each identity into a tower.",
        maximum=2**20,
        minimum=2,
    ),
    Key(
        "data.turns",
        1,
        "Train on this many rotations of each identity, each as an identity of its own: 2 rotates "
        "by 180 degrees, and 4 by steps of 90. It helps when there are few identities.",
        choices=(1, 2, 4),
    ),
    Key("train.margin", 0.3, "The triplet loss has this margin. With 0, it uses the soft margin."),
    Key(
        "train.loss_weights",
        (),
        "Weighs the losses, with items of the form `LOSS=WEIGHT`. A loss that is not listed weighs "
        "1.",
    ),
    Key(
        "eval.distance",
        "cosine",
        "The gallery is ranked by this distance between embeddings.",
        choices=("cosine", "euclidean"),
        free_on_resume=True,
    ),
    Key(
        "eval.flip",
        default=False,
        help="An image's embedding is the mean of its own and its mirror image's, in exports too.",
        free_on_resume=True,
    ),
    Key(
        "eval.same_camera",
        default=False,
        help="Count matches from the query's own camera, which the standard protocol drops.",
        free_on_resume=True,
    ),
)


def _check_rotations(config: ConfigDict) -> None:
    if config.data.turns == 4 and len(set(config.data.crop)) > 1:
        raise InputError("data.turns=4 needs a square data.crop. Set data.turns to 1 or 2.")


SPEC = TaskSpec(
    headline="map",
    predicts_arrays=True,
    training_score="",
    keys=(
        *SHARED_KEYS,
        *CLASS_KEYS,
        *LAYOUT_KEYS,
        *PIXEL_KEYS,
        *VIEW_KEYS,
        *IMAGE_MODEL_KEYS,
        *_KEYS,
    ),
    rules=(check_geometry, check_image_model, check_pixel_range, _check_rotations),
)
