"""The pieces that point networks share."""

import dataclasses
from collections.abc import Sequence

import keras

from tftrain.layers.normalization import make_norm
from tftrain.layers.points import GroupMax, GroupPoints, PointDense
from tftrain.models.blocks import Tensor, relu


@dataclasses.dataclass(frozen=True)
class Scale:
    radius: float
    samples: int
    widths: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class PointUnits:
    """Makes dense layers with batch norm. The widths that it is given are for `width` 64."""

    width: int

    def dense(self, x: Tensor, name: str, units: int) -> Tensor:
        units = max(units * self.width // 64, 1)
        return make_norm("batch", units, 1e-3, f"{name}_norm")(PointDense(units, name=name)(x))

    def pooled(self, x: Tensor, name: str, widths: Sequence[int]) -> Tensor:
        """Dense layers on each point, and then the maximum over the points."""
        for number, units in enumerate(widths[:-1], 1):
            x = relu(self.dense(x, f"{name}dense{number}", units))
        # ReLU and the maximum commute, and this order has far fewer values to rectify.
        return relu(GroupMax()(self.dense(x, f"{name}dense{len(widths)}", widths[-1])))

    def abstract(
        self, centres: Tensor, points: Sequence[Tensor], scales: Sequence[Scale], shells: bool
    ) -> Tensor:
        """Multi-scale set abstraction. `points` holds their xyz, and their features if any.

        With `shells`, each scale takes only the points beyond the radius of the one before.
        """
        outputs, inner = [], 0.0
        for number, scale in enumerate(scales, 1):
            groups, any_hit = GroupPoints(inner, scale.radius, scale.samples)([centres, *points])
            x = self.pooled(groups, f"scale{number}_", scale.widths)
            outputs.append(x * keras.ops.cast(any_hit, x.dtype))
            inner = scale.radius if shells else 0.0
        return keras.ops.concatenate(outputs, -1) if len(outputs) > 1 else outputs[0]
