"""A backbone with an embedding, and the heads that its losses need."""

from collections.abc import Collection, Sequence

import keras

from tftrain.layers.embedding_heads import PairScores, ProxyDistances
from tftrain.layers.normalization import BATCH_NORM_MOMENTUM, BatchNorm
from tftrain.models.blocks import PYTORCH_EPSILON, Backbone, Tensor, as_features, classifier

_NECK_HEAD_DEVIATION = 0.001


def embedder(
    backbone: Backbone,
    size: Sequence[int],
    width: int,
    dropout: float,
    identities: int,
    losses: Collection[str],
    *,
    bn_neck: bool = False,
) -> keras.Model:
    """Builds a model that maps RGB images in 0..255 to a dict of embeddings and scores.

    The dict holds "embedding", and the input of each of `losses` that has weights of its own:
    "pair" is [batch, batch], and "proxy_nca" and "softmax" are [batch, identities].

    Args:
        backbone: the network that gives the features.
        size: the images' height and width.
        width: the embedding's length. With 0, the backbone's features are the embedding.
        dropout: the rate of dropout on the features.
        identities: the number of identities in the training set.
        losses: the names of the losses that will be trained.
        bn_neck: whether the embedding ends in batch norm with no shift (Luo et al., 2019). The
            dict then also holds "before_neck", and the softmax's layer has no bias.
    """
    images = keras.Input((*size, 3), name="images")
    x = as_features(backbone(images)["pool"])
    if dropout:
        x = keras.layers.Dropout(dropout)(x)
    if width:
        x = keras.layers.Dense(width, dtype="float32", name="embedding")(x)
    outputs = {}
    if bn_neck:
        outputs["before_neck"] = keras.ops.cast(x, "float32")
        x = _neck(x)
    outputs["embedding"] = keras.ops.cast(x, "float32")
    if "pair" in losses:
        outputs["pair"] = PairScores(dtype="float32", name="pair")(x)
    if "proxy_nca" in losses:
        outputs["proxy_nca"] = ProxyDistances(identities, dtype="float32", name="proxy_nca")(x)
    if "softmax" in losses and bn_neck:
        outputs["softmax"] = _head_after_neck(x, identities)
    elif "softmax" in losses:
        outputs["softmax"] = classifier(x, identities, dropout=0)
    return keras.Model(images, outputs, name=f"{backbone.name}_embedder")


def _neck(x: Tensor) -> Tensor:
    """Centres the embeddings on the origin, about which the cosine distance measures angles."""
    neck = BatchNorm(
        momentum=BATCH_NORM_MOMENTUM,
        epsilon=PYTORCH_EPSILON,
        center=False,
        dtype="float32",
        name="neck",
    )
    return neck(x)


def _head_after_neck(x: Tensor, identities: int) -> Tensor:
    head = keras.layers.Dense(
        identities,
        use_bias=False,
        kernel_initializer=keras.initializers.RandomNormal(stddev=_NECK_HEAD_DEVIATION),
        dtype="float32",
        name="head",
    )
    return head(x)
