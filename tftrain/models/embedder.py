"""A backbone with an embedding, and the heads that its losses need."""

from collections.abc import Collection, Sequence

import keras

from tftrain.errors import InputError
from tftrain.layers.embedding_heads import PairScores, ProxyDistances
from tftrain.layers.normalization import BATCH_NORM_MOMENTUM, BatchNorm
from tftrain.layers.pooling import StripePool
from tftrain.models.blocks import HEAD_DEVIATION, PYTORCH_EPSILON, Backbone, Tensor, as_features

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
    stripes: int = 1,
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
        stripes: the number of horizontal stripes of the last map that each give a part of the
            embedding, of `width` values (Sun et al., 2018). With several, each has a classifier
            of its own, and "softmax" is [batch, stripes, identities].
    """
    images = keras.Input((*size, 3), name="images")
    maps = backbone(images)
    x = as_features(_pool_stripes(maps, stripes) if stripes > 1 else maps["pool"])
    if dropout:
        x = keras.layers.Dropout(dropout)(x)
    if width:
        x = _dense(x, width, "embedding")
    parts_shape = x.shape[1:]
    if stripes > 1:
        x = keras.layers.Flatten(dtype="float32")(x)
    outputs = {}
    if bn_neck:
        outputs["before_neck"] = keras.ops.cast(x, "float32")
        x = _neck(x)
    outputs["embedding"] = keras.ops.cast(x, "float32")
    if "pair" in losses:
        outputs["pair"] = PairScores(dtype="float32", name="pair")(x)
    if "proxy_nca" in losses:
        outputs["proxy_nca"] = ProxyDistances(identities, dtype="float32", name="proxy_nca")(x)
    if "softmax" in losses:
        if stripes > 1:
            x = keras.layers.Reshape(parts_shape, dtype="float32")(x)
        deviation = _NECK_HEAD_DEVIATION if bn_neck else HEAD_DEVIATION
        initializer = keras.initializers.RandomNormal(stddev=deviation)
        outputs["softmax"] = _dense(x, identities, "head", initializer, use_bias=not bn_neck)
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


def _pool_stripes(maps: dict[str, Tensor], stripes: int) -> Tensor:
    stages = [name for name in maps if name.startswith("stage")]
    if not stages:
        raise InputError(
            f"model.stripes={stripes} needs a map, and the network gives a vector. Have it end "
            "before its pooling, or set model.stripes=1."
        )
    return StripePool(stripes)(maps[max(stages)])


def _dense(
    x: Tensor,
    units: int,
    name: str,
    initializer: keras.Initializer | str = "glorot_uniform",
    *,
    use_bias: bool = True,
) -> Tensor:
    """Applies a dense layer to [batch, width], or one to each stripe of [batch, stripes, width]."""
    common = {"kernel_initializer": initializer, "dtype": "float32", "name": name}
    if len(x.shape) == 2:
        return keras.layers.Dense(units, use_bias=use_bias, **common)(x)
    bias_axes = "su" if use_bias else None
    layer = keras.layers.EinsumDense("bsw,swu->bsu", (x.shape[1], units), None, bias_axes, **common)
    return layer(x)
