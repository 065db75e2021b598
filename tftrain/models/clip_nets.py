"""Classifiers of clips on any backbone: one that takes clips, or one that takes single frames."""

import math
from collections.abc import Sequence

import keras

from tftrain.layers.motion import ClipSummary
from tftrain.models.blocks import Backbone, Tensor, as_features, classifier, nested, standardize

_TREND_WEIGHT = 0.5  # In a short clip it is mostly noise, which a small data set would learn.


def clip_classifier(
    backbone: Backbone, shape: Sequence[int], classes: int, dropout: float
) -> keras.Model:
    """Builds a model that maps RGB clips in 0..255, [batch, *shape], to logits."""
    clips = keras.Input(shape, name="clips")
    logits = classifier(as_features(backbone(clips)["pool"]), classes, dropout)
    return keras.Model(clips, logits, name=backbone.name)


def frame_classifier(
    backbone: Backbone, shape: Sequence[int], classes: int, dropout: float
) -> keras.Model:
    """Does the same with an image backbone, which runs on each frame under a temporal head."""
    frames, *frame_shape = shape
    clips = keras.Input(shape, name="clips")
    outputs = backbone(keras.ops.reshape(clips, (-1, *frame_shape)))
    features = outputs["pool"]
    maps = [outputs[name] for name in sorted(outputs) if len(outputs[name].shape) == 4]
    last_map = maps[-1] if maps else features[:, None, None]

    def by_clip(x: Tensor) -> Tensor:
        return keras.ops.reshape(x, (-1, frames, *x.shape[1:]))

    summary = ClipSummary(dtype="float32", name="summary")(by_clip(features), by_clip(last_map))
    logits = nested("head", _temporal_head, as_features(summary), classes, dropout)
    return keras.Model(clips, logits, name=f"{backbone.name}_frames")


def _temporal_head(summary: dict[str, Tensor], classes: int, dropout: float) -> Tensor:
    """Gives each part the same length, or the few numbers of flow would drown among the rest."""
    parts = []
    for name, part in sorted(summary.items()):
        weight = _TREND_WEIGHT if name == "trend" else 1
        parts.append(standardize(part, f"{name}_norm") * (weight / math.sqrt(part.shape[-1])))
    return classifier(keras.ops.concatenate(parts, axis=-1), classes, dropout)
