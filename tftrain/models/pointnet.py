"""PointNet and single-scale PointNet++ (Qi et al., 2017)."""

import dataclasses

import keras

from tftrain.layers.points import Align, SampleCentres
from tftrain.models.blocks import Tensor, check_choice, classifier, nested, relu
from tftrain.models.set_abstraction import PUBLISHED_WIDTH, PointBlocks, Scale


@dataclasses.dataclass(frozen=True)
class _Level:
    """A set abstraction of PointNet++."""

    points_per_centre: int
    scale: Scale


_LEVELS = {
    "pointnet2": (
        _Level(points_per_centre=2, scale=Scale(radius=0.2, samples=32, units=(64, 64, 128))),
        _Level(points_per_centre=4, scale=Scale(radius=0.4, samples=64, units=(128, 128, 256))),
    ),
    "pointnet2_small": (
        _Level(points_per_centre=4, scale=Scale(radius=0.3, samples=8, units=(64, 128))),
        _Level(points_per_centre=2, scale=Scale(radius=0.6, samples=8, units=(128, 256))),
    ),
}
_POINTNET_GLOBAL_UNITS = (64, 128, 1024)
_POINTNET2_GLOBAL_UNITS = (256, 512, 1024)
# The weights of the loss that keeps each of PointNet's two transforms near a rotation.
_POINT_TRANSFORM_PENALTY = 0.0
_FEATURE_TRANSFORM_PENALTY = 0.001


@dataclasses.dataclass(frozen=True)
class PointClassifier:
    """Builds a classifier of point clouds. The fields are the config's model.* keys.

    Attributes:
        name: "pointnet", "pointnet2", or "pointnet2_small", which is sized for two CPU cores.
        width: scales all layers. With 64, they have their published widths.
        dropout: the rate of dropout in the last layers.
    """

    name: str = "pointnet2"
    width: int = PUBLISHED_WIDTH
    dropout: float = 0.5

    def __post_init__(self) -> None:
        check_choice("point classifier", self.name, ("pointnet", *_LEVELS))

    def build(self, points: int, classes: int) -> keras.Model:
        """Returns a model from clouds in the unit sphere, [batch, points, 3], to logits."""
        backbone = self._pointnet if self.name == "pointnet" else self._pointnet2
        xyz = keras.Input((points, 3), name="points")
        x = nested("backbone", backbone, xyz)
        x = nested("neck", self._neck, x, self.dropout)
        return keras.Model(xyz, classifier(x, classes, self.dropout), name=self.name)

    @property
    def _blocks(self) -> PointBlocks:
        return PointBlocks(self.width)

    def _neck(self, x: Tensor, dropout: float) -> Tensor:
        x = relu(self._blocks.dense(x, "dense1", 512))
        if dropout:
            x = keras.layers.Dropout(dropout)(x)
        return relu(self._blocks.dense(x, "dense2", 256))

    def _pointnet(self, xyz: Tensor) -> Tensor:
        x = nested("align_points", self._transform, xyz, _POINT_TRANSFORM_PENALTY)
        x = relu(self._blocks.dense(x, "dense1", 64))
        x = relu(self._blocks.dense(x, "dense2", 64))
        x = nested("align_features", self._transform, x, _FEATURE_TRANSFORM_PENALTY)
        return self._blocks.pooled_mlp(x, "global_", _POINTNET_GLOBAL_UNITS)

    def _transform(self, x: Tensor, penalty: float) -> Tensor:
        """Applies a T-Net: a small PointNet that predicts a matrix, starting at the identity."""
        summary = self._blocks.pooled_mlp(x, "global_", _POINTNET_GLOBAL_UNITS)
        summary = self._neck(summary, dropout=0)
        to_matrix = keras.layers.Dense(x.shape[-1] ** 2, kernel_initializer="zeros", name="matrix")
        return Align(penalty)(x, to_matrix(summary))

    def _pointnet2(self, xyz: Tensor) -> Tensor:
        points = [xyz]
        for number, level in enumerate(_LEVELS[self.name], 1):
            points = nested(f"level{number}", self._level, points, level)
        centres, features = points
        x = keras.layers.Concatenate()([features, centres])
        return self._blocks.pooled_mlp(x, "global_", _POINTNET2_GLOBAL_UNITS)

    def _level(self, points: list[Tensor], level: _Level) -> list[Tensor]:
        """Maps the points' xyz, and their features if any, to fewer centres and their features."""
        xyz = points[0]
        count = xyz.shape[1] // level.points_per_centre
        centres = SampleCentres(by_features=0, by_distance=count)(xyz)
        return [centres, self._blocks.set_abstraction(centres, points, [level.scale], shells=False)]
