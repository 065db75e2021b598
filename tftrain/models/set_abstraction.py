"""The pieces that point networks share: per-point dense layers, pooling and set abstraction."""

import dataclasses
from collections.abc import Sequence

import keras

from tftrain.layers.normalization import make_norm
from tftrain.layers.points import GroupMax, GroupPoints, PointDense
from tftrain.models.blocks import Tensor, relu

PUBLISHED_WIDTH = 64  # The `model.width` at which layers have the units that are written down.
_NORM_EPSILON = 1e-3


@dataclasses.dataclass(frozen=True)
class Scale:
    """One scale of a set abstraction: a neighbourhood, and the dense layers that summarise it."""

    radius: float
    samples: int  # The points of a group.
    units: tuple[int, ...]  # Of each dense layer.


@dataclasses.dataclass(frozen=True)
class PointBlocks:
    """Builds the blocks of a point network, with all units scaled by `width` / 64."""

    width: int

    def dense(self, x: Tensor, name: str, units: int) -> Tensor:
        """Applies the dense layer NAME and the batch norm NAME_norm to each point."""
        units = max(units * self.width // PUBLISHED_WIDTH, 1)
        norm = make_norm("batch", units, _NORM_EPSILON, f"{name}_norm")
        return norm(PointDense(units, name=name)(x))

    def pooled_mlp(self, x: Tensor, prefix: str, units: Sequence[int]) -> Tensor:
        """Applies dense layers to each point of [..., points, channels], and takes the maximum."""
        *hidden_units, last_units = units
        for number, layer_units in enumerate(hidden_units, 1):
            x = relu(self.dense(x, f"{prefix}dense{number}", layer_units))
        # ReLU and the maximum commute, and this order has far fewer values to rectify.
        return relu(GroupMax()(self.dense(x, f"{prefix}dense{len(units)}", last_units)))

    def set_abstraction(
        self, centres: Tensor, points: Sequence[Tensor], scales: Sequence[Scale], *, shells: bool
    ) -> Tensor:
        """Summarises the points round each centre at several scales, as [batch, centres, channels].

        Args:
            centres: [batch, centres, 3].
            points: Their xyz [batch, n, 3], and their features [batch, n, channels] if any.
            scales: The neighbourhoods, by rising radius.
            shells: Whether each scale takes only the points beyond the radius of the one before.
        """
        summaries = []
        inner_radius = 0.0
        for number, scale in enumerate(scales, 1):
            group_points = GroupPoints(inner_radius, scale.radius, scale.samples)
            groups, group_mask = group_points([centres, *points])
            x = self.pooled_mlp(groups, f"scale{number}_", scale.units)
            summaries.append(x * keras.ops.cast(group_mask, x.dtype))
            if shells:
                inner_radius = scale.radius
        return keras.ops.concatenate(summaries, -1) if len(summaries) > 1 else summaries[0]
