"""3DSSD (Yang et al., 2020), and a small relative that two CPU cores can train."""

import dataclasses

import keras

from tftrain.layers.box_coding import ANGLE_BINS
from tftrain.layers.points import SampleCentres
from tftrain.models.blocks import Tensor, nested, relu
from tftrain.models.set_abstraction import PointUnits, Scale

_MAX_SHIFT = (3.0, 2.0, 3.0)


@dataclasses.dataclass(frozen=True)
class _Level:
    by_features: int  # How many centres are sampled in each way.
    by_distance: int
    scales: tuple[Scale, ...]
    out: int
    halves: bool = False


# fmt: off
_LEVELS = {
    "3dssd": (
        _Level(0, 4096, (Scale(0.2, 32, (16, 16, 32)), Scale(0.4, 32, (16, 16, 32)),
                         Scale(0.8, 64, (32, 32, 64))), 64),
        _Level(512, 512, (Scale(0.4, 32, (64, 64, 128)), Scale(0.8, 32, (64, 64, 128)),
                          Scale(1.6, 64, (64, 96, 128))), 128),
        _Level(256, 256, (Scale(1.6, 32, (128, 128, 256)), Scale(3.2, 32, (128, 192, 256)),
                          Scale(4.8, 32, (128, 256, 256))), 256, halves=True),
    ),
    "3dssd_small": (
        _Level(0, 1024, (Scale(0.8, 16, (16, 32)),), 48),
        _Level(256, 256, (Scale(1.5, 8, (48, 64)), Scale(3.0, 8, (48, 64))), 96),
    ),
}
_CANDIDATE_SCALES = {
    "3dssd": ((Scale(4.8, 16, (256, 256, 512)), Scale(6.4, 32, (256, 512, 1024))), 512),
    "3dssd_small": ((Scale(3.2, 12, (96, 128)),), 256),
}
# fmt: on


def ssd3d(name: str, points: int, classes: int, width: int = 64) -> keras.Model:
    """Maps [batch, points, 4] in the camera frame to float32 outputs with a row per candidate.

    They are "seeds" and their unclipped "shifts", the "candidates" that these give, class
    "logits", and the 30 box "values" that `layers.box_coding` decodes.
    """
    units, levels = PointUnits(width), _LEVELS[name]

    def level(inputs: list[Tensor], settings: _Level) -> list[Tensor]:
        counts = settings.by_features, settings.by_distance
        centres = SampleCentres(*counts, settings.halves)(*inputs)
        x = units.abstract(centres, inputs, settings.scales, shells=True)
        return [centres, relu(units.dense(x, "out", settings.out))]

    def backbone(cloud: Tensor) -> list[Tensor]:
        x = [cloud[..., :3], cloud[..., 3:]]
        for number, settings in enumerate(levels, 1):
            x = nested(f"level{number}", level, x, settings)
        return x

    def vote(x: Tensor) -> Tensor:
        return _output(relu(units.dense(x, "hidden", 128)), "shift", [0.0] * 3)

    def describe(inputs: list[Tensor]) -> Tensor:
        scales, out = _CANDIDATE_SCALES[name]
        x = units.abstract(inputs[0], inputs[1:], scales, shells=False)
        return relu(units.dense(x, "out", out))

    def head(x: Tensor) -> list[Tensor]:
        x = relu(units.dense(x, "shared", 128))
        # Few candidates are objects, and a half size must start above its floor to get a gradient.
        biases = {"class": [-3.0] * classes, "box": [0.0] * 3 + [1.0] * 3 + [0.0] * 2 * ANGLE_BINS}
        return [_output(relu(units.dense(x, f"{k}_hidden", 128)), k, biases[k]) for k in biases]

    cloud = keras.Input((points, 4), name="points")
    xyz, features = nested("backbone", backbone, cloud)
    count = levels[-1].by_features
    seeds, shifts = xyz[:, :count], nested("vote", vote, features[:, :count])
    clipped = [keras.ops.clip(shifts[..., i], -most, most) for i, most in enumerate(_MAX_SHIFT)]
    candidates = seeds + keras.ops.stack(clipped, -1)
    logits, values = nested(
        "head", head, nested("candidates", describe, [candidates, xyz, features])
    )
    outputs = {"seeds": seeds, "shifts": shifts, "candidates": candidates}
    return keras.Model(cloud, outputs | {"logits": logits, "values": values}, name="ssd3d")


def _output(x: Tensor, name: str, biases: list[float]) -> Tensor:
    return keras.layers.Dense(
        len(biases),
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        bias_initializer=keras.initializers.Constant(biases),
        dtype="float32",
        name=name,
    )(x)
