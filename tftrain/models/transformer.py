"""One vision transformer, which is ViT, DINOv2 or VideoMAE by its settings."""

import dataclasses
from collections.abc import Callable

import keras

from tftrain.layers.normalization import IMAGENET_DEVIATION, IMAGENET_MEAN, NormalizePixels
from tftrain.layers.tokens import (
    INITIAL_DEVIATION,
    Attention,
    Gelu,
    LayerScale,
    Patches,
    TokenNorm,
    Tokens,
)
from tftrain.models.blocks import (
    PYTORCH_EPSILON,
    Tensor,
    check_choice,
    drop_path,
    drop_rates,
    nested,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class VisionTransformer:
    """The settings of a transformer for images or clips of one size. It is a `Backbone`.

    Attributes:
        name: "vit", "dinov2", which adds LayerScale, or "videomae". That takes clips, and has
            fixed positions and no class token.
        width: the length of a token.
        depth: the number of blocks.
        heads: the number of attention heads.
        hidden: the width inside each block's MLP.
        gated: whether that MLP is a SwiGLU, in place of one with GELU.
        patch: the side of a patch, in pixels.
        tube: the number of frames in a patch of a clip.
        epsilon: that of the layer norms.
        pool: the features are the "first" token, the "mean" of all, or "first_and_mean", which is
            the first beside the mean of the rest.
        stochastic_depth: the rate at which training drops a branch of the last block.
        gives_map: whether "stage1" is wanted. If not, and the features are the first token alone,
            the last block updates no other. That saves most of its work.
    """

    name: str
    width: int
    depth: int
    heads: int
    hidden: int
    gated: bool
    patch: int
    tube: int
    epsilon: float
    pool: str
    stochastic_depth: float = 0.0
    gives_map: bool = True

    def __post_init__(self) -> None:
        check_choice("transformer", self.name, ("vit", "dinov2", "videomae"))
        check_choice("pooling", self.pool, ("first", "mean", "first_and_mean"))

    def __call__(self, pixels: Tensor) -> dict[str, Tensor]:
        """Maps RGB in 0..255 to the features "pool", and the patches' tokens as a map, "stage1"."""
        return nested("backbone", self._apply, pixels)

    def describe(self) -> str:
        """Says what the network is, for the plan."""
        patch = f"{self.patch}x{self.patch}"
        if self.name == "videomae":
            patch = f"{self.tube}x{patch}"
        return (
            f"{self.name}, with {self.depth} blocks of width {self.width}, {self.heads} heads and "
            f"patches of {patch}"
        )

    def _apply(self, pixels: Tensor) -> dict[str, Tensor]:
        x = NormalizePixels(IMAGENET_MEAN, IMAGENET_DEVIATION, name="pixels")(pixels)
        cells = self._patches(x)
        for_images = self.name != "videomae"
        tokens = Tokens(has_class_token=for_images, learns_positions=for_images, name="tokens")
        x = tokens(cells)
        ends_in_one_token = self.pool == "first" and not self.gives_map
        for number, rate in enumerate(drop_rates(self.stochastic_depth, self.depth), start=1):
            updated = _first_token if ends_in_one_token and number == self.depth else _all_tokens
            x = nested(f"block{number}", self._block, x, rate, updated)

        if self.pool == "mean":  # As in VideoMAE, which normalises after it has pooled.
            pooled = TokenNorm(PYTORCH_EPSILON, name="norm")(keras.ops.mean(x, axis=1))
        else:
            x = TokenNorm(self.epsilon, name="norm")(x)
            pooled = x[:, 0]
        if self.pool == "first_and_mean":
            pooled = keras.ops.concatenate([pooled, keras.ops.mean(x[:, 1:], axis=1)], axis=-1)
        if not self.gives_map:
            return {"pool": pooled}
        patch_tokens = x[:, 1:] if tokens.has_class_token else x
        return {"pool": pooled, "stage1": keras.ops.reshape(patch_tokens, (-1, *cells.shape[1:]))}

    def _patches(self, x: Tensor) -> Tensor:
        window: tuple[int, ...] = (self.patch, self.patch)
        if self.name == "videomae":
            window = (self.tube, *window)
        return Patches(self.width, window, name="patches")(x)

    def _block(self, x: Tensor, drop_rate: float, updated: Callable[[Tensor], Tensor]) -> Tensor:
        """Returns the new values of the tokens that `updated` selects. They attend to all."""

        def add_branch(x: Tensor, name: str, branch: Tensor) -> Tensor:
            if self.name == "dinov2":
                branch = LayerScale(name=f"{name}_scale")(branch)
            return x + drop_path(branch, drop_rate)

        normalized = TokenNorm(self.epsilon, name="attention_norm")(x)
        x = add_branch(updated(x), "attention", self._attention(updated(normalized), normalized))
        return add_branch(x, "mlp", self._mlp(TokenNorm(self.epsilon, name="mlp_norm")(x)))

    def _attention(self, attending: Tensor, x: Tensor) -> Tensor:
        queries = _dense(attending, "query", self.width)
        keys, values = (_dense(x, name, self.width) for name in ("key", "value"))
        return _dense(Attention(self.heads)([queries, keys, values]), "attention_out", self.width)

    def _mlp(self, x: Tensor) -> Tensor:
        if self.gated:
            inside = _dense(x, "mlp_gate", self.hidden, "silu") * _dense(x, "mlp_in", self.hidden)
        else:
            inside = Gelu()(_dense(x, "mlp_in", self.hidden))
        return _dense(inside, "mlp_out", self.width)


def _all_tokens(x: Tensor) -> Tensor:
    return x


def _first_token(x: Tensor) -> Tensor:
    return x[:, :1]


def _dense(x: Tensor, name: str, units: int, activation: str | None = None) -> Tensor:
    initializer = keras.initializers.TruncatedNormal(stddev=INITIAL_DEVIATION)
    return keras.layers.Dense(units, activation, kernel_initializer=initializer, name=name)(x)
