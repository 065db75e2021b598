"""Loads weights into a model by name and shape, and reports both sides."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tftrain.errors import InputError, abbreviate


@dataclasses.dataclass(frozen=True)
class LoadReport:
    loaded: dict[str, Any]
    missing: list[str]  # In the model, not in the source.
    unused: list[str]  # In the source, not in the model.
    other_shape: list[str]  # These keep their first values.
    reshaped: Sequence[str] = ()  # Those of the loaded that were inflated from 2D.

    def report(self) -> str:
        groups = {
            "missing": self.missing,
            "unused": self.unused,
            "other shape": self.other_shape,
            "reshaped": self.reshaped,
        }
        lines = [f"  loaded: {len(self.loaded)}"]
        for title, names in groups.items():
            lines.append(f"  {title}: {len(names)}" + (f" ({abbreviate(names)})" if names else ""))
        return "\n".join(lines)


def match(wanted: Mapping[str, Any], offered: Mapping[str, Any]) -> LoadReport:
    """Pairs two sets of named arrays."""
    loaded, other_shape = {}, []
    for name in (name for name in wanted if name in offered):
        theirs, ours = tuple(np.shape(offered[name])), tuple(wanted[name].shape)
        if theirs == ours:
            loaded[name] = offered[name]
        else:
            other_shape.append(f"{name} is {theirs} there and {ours} here")
    missing = [name for name in wanted if name not in offered]
    return LoadReport(
        loaded, missing, [name for name in offered if name not in wanted], other_shape
    )


def warm_start(
    wanted: Mapping[str, Any], offered: Mapping[str, Any], source: str, reshaped: Sequence[str] = ()
) -> LoadReport:
    """A new head is normal; a source of which no kernel fits is an error."""
    found = match(wanted, offered)
    # Some constants and biases fit between any two models.
    rank = min(2, max(len(value.shape) for value in wanted.values()))
    if not any(np.ndim(value) >= rank for value in found.loaded.values()):
        raise InputError(
            f"Nothing in {source} fits this model. Check the model.* keys and init.weights.\n"
            + found.report()
        )
    broken = [name for name, value in found.loaded.items() if not np.isfinite(value).all()]
    if broken:
        raise InputError(
            f"{source} has non-finite values in {abbreviate(broken)}. Use other weights."
        )
    return dataclasses.replace(found, reshaped=[name for name in reshaped if name in found.loaded])
