"""A backbone with an embedding, and the heads that its losses need."""

from collections.abc import Collection, Sequence

import keras

from tftrain.layers.embedding_heads import PairScores, ProxyDistances
from tftrain.models.blocks import classifier
from tftrain.models.image_nets import ImageBackbone


def embedder(
    backbone: ImageBackbone,
    size: Sequence[int],
    width: int,
    dropout: float,
    identities: int,
    losses: Collection[str],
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
    """
    images = keras.Input((*size, 3), name="images")
    x = backbone(images)["pool"]
    if dropout:
        x = keras.layers.Dropout(dropout)(x)
    if width:
        x = keras.layers.Dense(width, dtype="float32", name="embedding")(x)
    outputs = {"embedding": keras.ops.cast(x, "float32")}
    if "pair" in losses:
        outputs["pair"] = PairScores(dtype="float32", name="pair")(x)
    if "proxy_nca" in losses:
        outputs["proxy_nca"] = ProxyDistances(identities, dtype="float32", name="proxy_nca")(x)
    if "softmax" in losses:
        outputs["softmax"] = classifier(x, identities, dropout=0)
    return keras.Model(images, outputs, name=f"{backbone.name}_embedder")
