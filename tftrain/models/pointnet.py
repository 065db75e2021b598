"""PointNet and single-scale PointNet++ (Qi et al., 2017)."""

import dataclasses

import keras

from tftrain.layers.points import Align, SampleCentres
from tftrain.models.blocks import Tensor, classifier, nested, relu
from tftrain.models.set_abstraction import PointUnits, Scale

# Per level, by how much the points are thinned, and the radius, samples and widths.
_LEVELS = {
    "pointnet2": ((2, Scale(0.2, 32, (64, 64, 128))), (4, Scale(0.4, 64, (128, 128, 256)))),
    "pointnet2_small": ((4, Scale(0.3, 8, (64, 128))), (2, Scale(0.6, 8, (128, 256)))),
}


@dataclasses.dataclass(frozen=True)
class PointClassifier:
    """The fields are the config's model.* keys."""

    name: str = "pointnet2"
    width: int = 64
    dropout: float = 0.5

    def build(self, points: int, classes: int) -> keras.Model:
        """Maps clouds in the unit sphere, [batch, points, 3], to logits."""
        xyz = keras.Input((points, 3), name="points")
        x = nested("backbone", self._plain if self.name == "pointnet" else self._levels, xyz)
        x = nested("neck", self._neck, x, self.dropout)
        return keras.Model(xyz, classifier(x, classes, self.dropout), name=self.name)

    @property
    def _units(self) -> PointUnits:
        return PointUnits(self.width)

    def _neck(self, x: Tensor, dropout: float) -> Tensor:
        x = relu(self._units.dense(x, "dense1", 512))
        x = keras.layers.Dropout(dropout)(x) if dropout else x
        return relu(self._units.dense(x, "dense2", 256))

    def _levels(self, xyz: Tensor) -> Tensor:
        def level(inputs: list[Tensor], thinning: int, scale: Scale) -> list[Tensor]:
            centres = SampleCentres(0, inputs[0].shape[1] // thinning, False)(inputs[0])
            return [centres, self._units.abstract(centres, inputs, [scale], shells=False)]

        x = [xyz]
        for number, settings in enumerate(_LEVELS[self.name], 1):
            x = nested(f"level{number}", level, x, *settings)
        return self._units.pooled(keras.layers.Concatenate()(x[::-1]), "global_", (256, 512, 1024))

    def _plain(self, xyz: Tensor) -> Tensor:
        x = nested("align_points", self._aligned, xyz, 0.0)
        for number in (1, 2):
            x = relu(self._units.dense(x, f"dense{number}", 64))
        x = nested("align_features", self._aligned, x, 0.001)
        return self._units.pooled(x, "global_", (64, 128, 1024))

    def _aligned(self, x: Tensor, penalty: float) -> Tensor:
        summary = self._neck(self._units.pooled(x, "global_", (64, 128, 1024)), dropout=0)
        change = keras.layers.Dense(x.shape[-1] ** 2, kernel_initializer="zeros", name="matrix")
        return Align(penalty)(x, change(summary))
