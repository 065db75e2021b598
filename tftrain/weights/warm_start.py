"""Matches arrays to a model's variables by name and shape, and reports both sides."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tftrain.errors import InputError, abbreviate

_MIN_KERNEL_RANK = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class LoadReport:
    """The arrays of a source that fit a model, and the names of all that does not."""

    loaded: dict[str, Any]
    missing: list[str]  # In the model, not in the source.
    unused: list[str]  # In the source, not in the model.
    other_shape: list[str]  # A phrase on each, with both shapes. These keep their initial values.
    reshaped: Sequence[str] = ()  # Those of the loaded that were inflated from 2D.
    skipped: Sequence[str] = ()  # The extras in a trainer's checkpoint.
    notes: Sequence[str] = ()  # Sentences on which part of the source was taken.

    def summary(self) -> str:
        """Returns an indented line for each group, with its count and its first few names."""
        groups = {
            "missing": self.missing,
            "unused": self.unused,
            "other shape": self.other_shape,
            "reshaped": self.reshaped,
        }
        if self.skipped:
            groups["skipped"] = self.skipped
        lines = [f"  loaded: {len(self.loaded)}"]
        for title, names in groups.items():
            examples = f" ({abbreviate(names)})" if names else ""
            lines.append(f"  {title}: {len(names)}{examples}")
        lines.extend(f"  {note}" for note in self.notes)
        return "\n".join(lines)


def match_weights(wanted: Mapping[str, Any], offered: Mapping[str, Any]) -> LoadReport:
    """Takes each offered array that has the name and the shape of a wanted one."""
    loaded = {}
    missing = []
    other_shape = []
    for name, variable in wanted.items():
        if name not in offered:
            missing.append(name)
            continue
        offered_shape = tuple(np.shape(offered[name]))
        wanted_shape = tuple(variable.shape)
        if offered_shape == wanted_shape:
            loaded[name] = offered[name]
        else:
            other_shape.append(f"{name} is {offered_shape} there and {wanted_shape} here")
    unused = [name for name in offered if name not in wanted]
    return LoadReport(loaded=loaded, missing=missing, unused=unused, other_shape=other_shape)


def warm_start(
    wanted: Mapping[str, Any],
    offered: Mapping[str, Any],
    source: str,
    inflated: Sequence[str] = (),
    *,
    unused: Sequence[str] = (),
    skipped: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> LoadReport:
    """Matches a source to a model, which it may fit only in part: a new head is normal.

    `unused`, `skipped` and `notes` tell the report of what the source holds beside `offered`.

    Raises:
        InputError: if no kernel fits, or if an array that fits has a value that is not finite.
    """
    matched = match_weights(wanted, offered)
    matched = dataclasses.replace(
        matched, unused=[*matched.unused, *unused], skipped=skipped, notes=notes
    )
    # Some constants and biases fit between any two models, so they count only if that is all
    # that the model has.
    highest_rank = max(len(variable.shape) for variable in wanted.values())
    required_rank = min(_MIN_KERNEL_RANK, highest_rank)
    if not any(np.ndim(array) >= required_rank for array in matched.loaded.values()):
        raise InputError(
            f"Nothing in {source} fits this model. Check the model.* keys and init.weights.\n"
            + matched.summary()
        )
    non_finite = [name for name, array in matched.loaded.items() if not np.isfinite(array).all()]
    if non_finite:
        raise InputError(
            f"{source} has non-finite values in {abbreviate(non_finite)}. Use other weights."
        )
    reshaped = [name for name in inflated if name in matched.loaded]
    return dataclasses.replace(matched, reshaped=reshaped)
