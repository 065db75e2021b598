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
    """Maps images to "embedding", and to the input of each of `losses` that has weights.

    A width of 0 makes the backbone's features the embedding.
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
