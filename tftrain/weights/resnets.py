"""Converts another library's ResNet weights to our names and layouts, or says why it cannot."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from tftrain.errors import InputError
from tftrain.layers.normalization import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    KINETICS_DEVIATION,
    KINETICS_MEAN,
)
from tftrain.models.blocks import PYTORCH_EPSILON
from tftrain.weights.resnet_names import CAFFE2, FAMILIES, Family, holds_factorised_stem

_PIXEL_MEAN = "backbone/pixels/mean"
_PIXEL_DEVIATION = "backbone/pixels/deviation"
_STEM_KERNEL = "backbone/stem/conv/kernel"
_STEM_SPATIAL_KERNEL = "backbone/stem/conv_spatial/kernel"
# The first kernel whose number of filters differs between the two forms of R(2+1)D.
_FORM_DEPENDENT_KERNEL = "backbone/stage2/block1/conv2_spatial/kernel"

_TRAINING_STATE_SUFFIXES = ("num_batches_tracked", "_momentum", "model_iter")


@dataclasses.dataclass(frozen=True)
class SourceWeights:
    """The arrays that a source of weights has to offer."""

    arrays: dict[str, np.ndarray]  # Under our names where we have one, else under their own.
    inflated: list[str] = dataclasses.field(default_factory=list)  # Those that were 2D kernels.
    notes: list[str] = dataclasses.field(default_factory=list)  # Sentences for the report.

    @property
    def has_pixel_normalization(self) -> bool:
        """Whether the arrays include the weights of a backbone's `NormalizePixels`."""
        return _PIXEL_MEAN in self.arrays

    def set_pixel_normalization(self, mean: ArrayLike, deviation: ArrayLike) -> None:
        """Sets the weights of the backbone's `NormalizePixels`."""
        self.arrays[_PIXEL_MEAN] = np.asarray(mean)
        self.arrays[_PIXEL_DEVIATION] = np.asarray(deviation)


def convert(
    arrays: Mapping[str, np.ndarray], variables: Mapping[str, Any], config: ConfigDict, source: str
) -> SourceWeights:
    """Converts arrays from the family whose names fit best. If none fits, they stay as they are.

    Args:
        arrays: a file's arrays, under the file's names without their prefix.
        variables: the model's variables, under our names.
        config: the run's config, for init.inflate, init.bgr and model.form.
        source: what errors call the file.

    Raises:
        InputError: if the arrays are of a kind of ResNet that the model cannot take.
    """
    foreign = {
        name: array for name, array in arrays.items() if not name.endswith(_TRAINING_STATE_SUFFIXES)
    }
    family = max(FAMILIES, key=lambda family: len(family.pair_names(variables, foreign)))
    pairs = family.pair_names(variables, foreign)
    if not any(name.startswith("backbone/") for name in pairs):
        return SourceWeights(dict(arrays))
    _check_kind(family, foreign, variables, config, source)

    paired = set(pairs.values())
    weights = SourceWeights({name: array for name, array in foreign.items() if name not in paired})
    for name, foreign_name in pairs.items():
        array = to_keras_layout(foreign[foreign_name])
        wanted_shape = variables[name].shape
        if array.ndim == 4 and len(wanted_shape) == 5:
            array = inflate(array, taps=wanted_shape[0], mode=config.init.inflate)
            weights.inflated.append(name)
        takes_pixels = name.startswith("backbone/stem/") and array.ndim > 1 and array.shape[-2] == 3
        if config.init.bgr and takes_pixels:
            array = np.flip(array, axis=-2)
        weights.arrays[name] = array
    if family is CAFFE2 and _form(config) is None:
        weights.notes.append('These are Caffe2\'s weights, which need VideoResNet(form="caffe2").')
    if family.is_video:
        weights.set_pixel_normalization(KINETICS_MEAN, KINETICS_DEVIATION)
    else:
        weights.set_pixel_normalization(IMAGENET_MEAN, IMAGENET_DEVIATION)
    return weights


def to_keras_layout(array: np.ndarray) -> np.ndarray:
    """Casts to float32, and takes a kernel from [out, in, *window] to [*window, in, out]."""
    array = np.asarray(array, np.float32)
    if array.ndim < 2:
        return array
    return array.transpose(*range(2, array.ndim), 1, 0)


def inflate(kernel: np.ndarray, taps: int, mode: str) -> np.ndarray:
    """Makes a 3D kernel from a 2D one, as inflated[t] = shares[t] * kernel.

    The shares sum to 1. So a still clip gives what its frame gives in 2D, away from the clip's
    ends, where padding comes in.

    Args:
        kernel: [height, width, in, out].
        taps: the 3D kernel's length in time.
        mode: "repeat" gives each tap an equal share, and "center" gives all to the middle one.

    Returns:
        [taps, height, width, in, out].
    """
    if mode == "repeat":
        shares = np.full(taps, 1 / taps)
    else:
        shares = np.zeros(taps)
        shares[taps // 2] = 1
    return np.multiply.outer(shares, kernel).astype(np.float32)


def rescale_kernels(weights: SourceWeights) -> None:
    """Scales each kernel before a batch norm to He's size, and that norm's statistics along.

    The outputs stay, but how far a step turns a kernel depends on its size. Those of timm's
    ResNets are up to ten times He's size, and so hardly move at the published rates.
    """
    arrays = weights.arrays
    for name in [name for name in arrays if name.endswith("/kernel")]:
        kernel = arrays[name]
        norm = f"{name.removesuffix('/kernel')}_norm"
        if f"{norm}/moving_variance" not in arrays or not kernel.any():
            continue
        fan_out = kernel.size // kernel.shape[-2]
        factor = math.sqrt(2 / fan_out / np.mean(np.square(kernel)))
        arrays[name] = factor * kernel
        arrays[f"{norm}/moving_mean"] = factor * arrays[f"{norm}/moving_mean"]
        # It is the variance plus epsilon that divides.
        divisor = factor**2 * (arrays[f"{norm}/moving_variance"] + PYTORCH_EPSILON)
        arrays[f"{norm}/moving_variance"] = np.maximum(divisor - PYTORCH_EPSILON, 0)
    weights.notes.append("The kernels were rescaled.")


def check_form(weights: SourceWeights, variables: Mapping[str, Any], source: str) -> None:
    """Refuses weights of the other form of R(2+1)D.

    The two forms share most shapes, so the other one would load in part, and be wrong.
    """
    for name in (_STEM_KERNEL, _FORM_DEPENDENT_KERNEL):
        if name not in weights.arrays or name not in variables:
            return
    wanted_shape = tuple(variables[_FORM_DEPENDENT_KERNEL].shape)
    offered_shape = weights.arrays[_FORM_DEPENDENT_KERNEL].shape
    only_filters_differ = wanted_shape != offered_shape and wanted_shape[:-1] == offered_shape[:-1]
    if only_filters_differ:
        other_form = "caffe2" if offered_shape[-1] > wanted_shape[-1] else "torchvision"
        raise InputError(f"{source} holds the other form of R(2+1)D. Set model.form={other_form}.")


def _check_kind(
    family: Family,
    foreign_names: Collection[str],
    variables: Mapping[str, Any],
    config: ConfigDict,
    source: str,
) -> None:
    """Refuses weights whose names fit in part, but whose layers are not the model's."""
    model_is_factorised = _STEM_SPATIAL_KERNEL in variables
    source_is_factorised = holds_factorised_stem(foreign_names)
    if model_is_factorised and not source_is_factorised:
        raise InputError(
            f"{source} holds full kernels, which a factorised network cannot take. "
            "Set model.name=r3d or mc3."
        )
    if source_is_factorised and not model_is_factorised:
        raise InputError(f"{source} holds R(2+1)D. Set model.name=r2plus1d.")
    if family is CAFFE2 and _form(config) == "torchvision":
        raise InputError(f"{source} comes from Caffe2, whose layers differ. Set model.form=caffe2.")


def _form(config: ConfigDict) -> str | None:
    """Returns model.form. A user's task may lack that key, and even its section."""
    return config.get("model", {}).get("form")
