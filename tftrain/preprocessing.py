"""How files become the inputs of an export, for a program that does not have tftrain."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tftrain.task import Arrays, Tensors

Serve = Callable[["Tensors"], "Tensors"]


@dataclasses.dataclass(frozen=True)
class AnySize:
    """A second signature, which resizes and crops pixels itself.

    Attributes:
        serve: From the first signature and a batch of inputs to the outputs.
        example: A batch to test it with.
        shapes: Those of an example's inputs, with None for each size that is free.
    """

    serve: Callable[[Serve, Tensors], Tensors]
    example: Arrays
    shapes: Mapping[str, tuple[int | None, ...]]


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """What `predict` does around a task's `serve`. This is not part of the public interface.

    Attributes:
        steps: By name and in order, for a JSON file. Each has its numbers, and a "rule" in words.
        any_size: The same steps as TensorFlow operations, if they can be.
    """

    steps: Mapping[str, Mapping[str, Any]]
    any_size: AnySize | None = None
