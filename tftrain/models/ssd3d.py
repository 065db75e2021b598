"""3DSSD (Yang et al., 2020), and a small relative that two CPU cores can train.

The backbone thins a cloud to a few centres with features. The centres that its last level chose by
their features are the seeds. Each seed votes for a shift towards its object's centre, which makes
it a candidate. The head predicts class logits and one box from the centres round each candidate.
"""

import dataclasses

import keras

from tftrain.layers.box_coding import ANGLE_BINS
from tftrain.layers.points import SampleCentres
from tftrain.models.blocks import Tensor, nested, relu
from tftrain.models.set_abstraction import PUBLISHED_WIDTH, PointBlocks, Scale

_MAX_SHIFT = (3.0, 2.0, 3.0)  # Of a vote, in metres along x, y and z.
_HIDDEN_UNITS = 128
_INITIAL_CLASS_LOGIT = -3.0  # Few candidates are objects.
_INITIAL_HALF_SIZE = 1.0  # It must start above its floor to get a gradient.


@dataclasses.dataclass(frozen=True)
class _Level:
    """A set abstraction of the backbone. `SampleCentres` explains how its centres are chosen."""

    by_features: int
    by_distance: int
    scales: tuple[Scale, ...]
    out_units: int
    halves: bool = False


@dataclasses.dataclass(frozen=True)
class _Architecture:
    """The backbone's levels, and the set abstraction round the candidates."""

    levels: tuple[_Level, ...]
    candidate_scales: tuple[Scale, ...]
    candidate_units: int


_PUBLISHED = _Architecture(
    levels=(
        _Level(
            by_features=0,
            by_distance=4096,
            scales=(
                Scale(radius=0.2, samples=32, units=(16, 16, 32)),
                Scale(radius=0.4, samples=32, units=(16, 16, 32)),
                Scale(radius=0.8, samples=64, units=(32, 32, 64)),
            ),
            out_units=64,
        ),
        _Level(
            by_features=512,
            by_distance=512,
            scales=(
                Scale(radius=0.4, samples=32, units=(64, 64, 128)),
                Scale(radius=0.8, samples=32, units=(64, 64, 128)),
                Scale(radius=1.6, samples=64, units=(64, 96, 128)),
            ),
            out_units=128,
        ),
        _Level(
            by_features=256,
            by_distance=256,
            halves=True,
            scales=(
                Scale(radius=1.6, samples=32, units=(128, 128, 256)),
                Scale(radius=3.2, samples=32, units=(128, 192, 256)),
                Scale(radius=4.8, samples=32, units=(128, 256, 256)),
            ),
            out_units=256,
        ),
    ),
    candidate_scales=(
        Scale(radius=4.8, samples=16, units=(256, 256, 512)),
        Scale(radius=6.4, samples=32, units=(256, 512, 1024)),
    ),
    candidate_units=512,
)
_SMALL = _Architecture(
    levels=(
        _Level(
            by_features=0,
            by_distance=1024,
            scales=(Scale(radius=0.8, samples=16, units=(16, 32)),),
            out_units=48,
        ),
        _Level(
            by_features=256,
            by_distance=256,
            scales=(
                Scale(radius=1.5, samples=8, units=(48, 64)),
                Scale(radius=3.0, samples=8, units=(48, 64)),
            ),
            out_units=96,
        ),
    ),
    candidate_scales=(Scale(radius=3.2, samples=12, units=(96, 128)),),
    candidate_units=256,
)
_ARCHITECTURES = {"3dssd": _PUBLISHED, "3dssd_small": _SMALL}


def ssd3d(
    name: str, points: int, classes: int, width: int = PUBLISHED_WIDTH, features: int = 1
) -> keras.Model:
    """Returns the detector. Its input is [batch, points, 3 + features], such as the reflectance.

    The coordinates are in the frame of `tftrain.geometry`. The outputs are float32, with a row for
    each of n candidates:

        "seeds"       [batch, n, 3]
        "shifts"      [batch, n, 3], the votes before they are clipped
        "candidates"  [batch, n, 3], the seeds plus their clipped shifts
        "logits"      [batch, n, classes]
        "values"      [batch, n, 30], which `layers.box_coding` decodes into boxes
    """
    architecture = _ARCHITECTURES[name]
    blocks = PointBlocks(width)
    cloud = keras.Input((points, 3 + features), name="points")
    xyz, features = nested("backbone", _backbone, cloud, blocks, architecture)

    seed_count = architecture.levels[-1].by_features
    seeds = xyz[:, :seed_count]
    shifts = nested("vote", _vote, features[:, :seed_count], blocks)
    candidates = seeds + _clip_shifts(shifts)

    inputs = [candidates, xyz, features]
    candidate_features = nested("candidates", _candidate_features, inputs, blocks, architecture)
    logits, values = nested("head", _head, candidate_features, blocks, classes)
    outputs = {
        "seeds": seeds,
        "shifts": shifts,
        "candidates": candidates,
        "logits": logits,
        "values": values,
    }
    return keras.Model(cloud, outputs, name="ssd3d")


def _backbone(cloud: Tensor, blocks: PointBlocks, architecture: _Architecture) -> list[Tensor]:
    """Returns the xyz and the features of the last level's centres."""
    points = [cloud[..., :3], cloud[..., 3:]] if cloud.shape[-1] > 3 else [cloud]
    for number, level in enumerate(architecture.levels, 1):
        points = nested(f"level{number}", _level, points, blocks, level)
    return points


def _level(points: list[Tensor], blocks: PointBlocks, level: _Level) -> list[Tensor]:
    """Maps the points' xyz and features to fewer centres and their features."""
    sample_centres = SampleCentres(
        by_features=level.by_features, by_distance=level.by_distance, halves=level.halves
    )
    centres = sample_centres(*points)
    x = blocks.set_abstraction(centres, points, level.scales, shells=True)
    return [centres, relu(blocks.dense(x, "out", level.out_units))]


def _vote(seed_features: Tensor, blocks: PointBlocks) -> Tensor:
    x = relu(blocks.dense(seed_features, "hidden", _HIDDEN_UNITS))
    return _output_layer(x, "shift", initial_bias=[0.0] * 3)


def _clip_shifts(shifts: Tensor) -> Tensor:
    by_axis = []
    for axis, limit in enumerate(_MAX_SHIFT):
        by_axis.append(keras.ops.clip(shifts[..., axis], -limit, limit))
    return keras.ops.stack(by_axis, -1)


def _candidate_features(
    inputs: list[Tensor], blocks: PointBlocks, architecture: _Architecture
) -> Tensor:
    candidates, *points = inputs
    x = blocks.set_abstraction(candidates, points, architecture.candidate_scales, shells=False)
    return relu(blocks.dense(x, "out", architecture.candidate_units))


def _head(x: Tensor, blocks: PointBlocks, classes: int) -> list[Tensor]:
    """Returns the class logits and the box values."""
    shared = relu(blocks.dense(x, "shared", _HIDDEN_UNITS))

    x = relu(blocks.dense(shared, "class_hidden", _HIDDEN_UNITS))
    logits = _output_layer(x, "class", initial_bias=[_INITIAL_CLASS_LOGIT] * classes)

    offsets = [0.0] * 3
    half_sizes = [_INITIAL_HALF_SIZE] * 3
    angles = [0.0] * (2 * ANGLE_BINS)
    x = relu(blocks.dense(shared, "box_hidden", _HIDDEN_UNITS))
    values = _output_layer(x, "box", initial_bias=offsets + half_sizes + angles)
    return [logits, values]


def _output_layer(x: Tensor, name: str, initial_bias: list[float]) -> Tensor:
    """Applies a float32 dense layer whose outputs start close to `initial_bias`."""
    return keras.layers.Dense(
        len(initial_bias),
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        bias_initializer=keras.initializers.Constant(initial_bias),
        dtype="float32",
        name=name,
    )(x)
