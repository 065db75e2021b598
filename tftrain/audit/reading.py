"""Reads every example of some splits, in parallel, and warns of what it finds."""

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tftrain.console import log
from tftrain.data.bulk import StreamedSplit
from tftrain.data.cores import usable_cores
from tftrain.data.faults import are_too_many_to_score
from tftrain.data.parallel import in_parallel, threads_for
from tftrain.errors import InputError, UnreadableError, abbreviate
from tftrain.task import Split

_MAX_CLASSES_SHOWN = 20
_MAX_WARNINGS_SHOWN = 10  # Of one split: as many of unreadable examples, and as many of the rest.


class _Inspection(NamedTuple):
    is_unreadable: bool
    warnings: Sequence[str]


def read_all(name: str, split: Split, threads: int) -> int:
    """Inspects every example, logs the warnings, and returns the number of unreadable ones."""

    def inspect(index: int) -> _Inspection:
        try:
            return _Inspection(is_unreadable=False, warnings=split.inspect(index))
        except UnreadableError as error:
            reason = str(error)
        except OSError as error:
            reason = f"{split.name(index)}: {error}"
        return _Inspection(is_unreadable=True, warnings=[f"unreadable: {reason}"])

    if isinstance(split, StreamedSplit):
        threads = 1
    threads = threads or threads_for(split, usable_cores())
    unreadable: list[str] = []
    odd: list[str] = []
    for inspection in in_parallel(inspect, len(split), threads, f"Reading {name}"):
        if inspection.is_unreadable:
            unreadable += inspection.warnings
        else:
            odd += inspection.warnings
    _warn_of_some(name, unreadable, "unreadable examples")
    _warn_of_some(name, odd, "such warnings")
    return len(unreadable)


def require_readable(name: str, unreadable: int, total: int, max_share: float) -> None:
    """Refuses a split with so many unreadable examples that training or evaluation would stop."""
    if name == "train":
        are_too_many = unreadable > max_share * total or unreadable == total
    else:
        are_too_many = are_too_many_to_score(unreadable, total, max_share)
    if are_too_many:
        raise InputError(
            f"{unreadable:,} of {total:,} {name} examples are unreadable, more than "
            f"data.max_unreadable ({max_share:g}). Fix or remove the files named above."
        )


def _warn_of_some(split_name: str, warnings: list[str], what: str) -> None:
    warnings = list(dict.fromkeys(warnings))  # Several examples may come from one file.
    for warning in warnings[:_MAX_WARNINGS_SHOWN]:
        log.warning("%s, %s", split_name, warning)
    if len(warnings) > _MAX_WARNINGS_SHOWN:
        log.warning(f"{split_name} has {len(warnings) - _MAX_WARNINGS_SHOWN:,} more {what}.")


def count_classes(splits: Mapping[str, Split], classes: Sequence[str]) -> None:
    """Logs how often each class occurs in each split, and warns of those that are absent."""
    counts = {}
    for name, split in splits.items():
        occurrences: collections.Counter[int] = collections.Counter()
        for index in range(len(split)):
            occurrences.update(split.classes_of(index))
        if occurrences:
            counts[name] = [occurrences[number] for number in range(len(classes))]
    if not counts or not classes:
        return
    log.info(_class_table(counts, classes))
    for name, per_class in counts.items():
        absent = [label for label, count in zip(classes, per_class, strict=True) if not count]
        if absent:
            log.warning(f"The {name} split has no example of {abbreviate(absent, 20)}.")
    if len(classes) > 1 and max(counts.get("train", [0])) == 1:
        log.warning(
            "No class has more than one training example, so there is nothing to generalise from. "
            "Check that the labels are classes, and not the ids of the rows."
        )


def _class_table(counts: Mapping[str, list[int]], classes: Sequence[str]) -> str:
    """Returns a column of counts per split. Of many classes it shows the first split's rarest."""
    first_split = next(iter(counts.values()))
    rarest = np.argsort(first_split, kind="stable")[:_MAX_CLASSES_SHOWN]
    title = "class" if len(rarest) == len(classes) else f"the rarest of {len(classes):,} classes"
    lines = ["".join(f"{name:>10}" for name in counts) + f"  {title}"]
    for number in sorted(rarest):
        cells = "".join(f"{per_class[number]:10,}" for per_class in counts.values())
        lines.append(f"{cells}  {classes[number]}")
    return "\n".join(lines)
