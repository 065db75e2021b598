"""How a run that is about to continue differs from the one that was stored."""

import dataclasses

from tftrain.config import Flat, flatten, resolve
from tftrain.config.task_spec import built_in_defaults, keys_of
from tftrain.errors import abbreviate
from tftrain.rundir.run import RunManifest
from tftrain.schedules import Schedule
from tftrain.task import Task


@dataclasses.dataclass(frozen=True)
class Change:
    """One difference between two manifests."""

    text: str
    alters_run: bool  # If not, the run still learns what it would have learned.


def find_changes(task: Task, old: RunManifest, new: RunManifest, step: int) -> list[Change]:
    """Lists the changes of keys, length, classes and examples, for a run that is at `step`."""
    # Through today's defaults, so that a key added since the run began is no change.
    old_values = flatten(resolve(old.values))
    new_values = flatten(resolve(new.values))
    if old_values["task"] != new_values["task"]:
        return [Change(f"task: {old_values['task']!r} -> {new_values['task']!r}", alters_run=True)]
    changes = _changed_keys(old_values, new_values)
    if old.steps != new.steps:
        changes.append(_changed_length(task, old, new, step))
    if old.classes != new.classes:
        text = f"classes: {abbreviate(old.classes)} -> {abbreviate(new.classes)}"
        changes.append(Change(text, alters_run=True))
    return changes + _changed_splits(old, new)


def _changed_keys(old_values: Flat, new_values: Flat) -> list[Change]:
    """A user's task that extends a built-in one gains that one's new keys, at their defaults."""
    keys = keys_of(new_values["task"])
    changes = []
    for name in sorted(old_values | new_values):
        before = old_values.get(name)
        after = new_values.get(name)
        if before != after and (name in old_values or after not in built_in_defaults(name)):
            is_free = name in keys and keys[name].free_on_resume
            changes.append(Change(f"{name}: {before!r} -> {after!r}", alters_run=not is_free))
    return changes


def _changed_length(task: Task, old: RunManifest, new: RunManifest, step: int) -> Change:
    text = f"length: {old.steps} -> {new.steps} steps"
    if _schedule_of(task, old).agrees_with(_schedule_of(task, new), step):
        return Change(text, alters_run=False)
    text += f", which changes the schedule of the {step} steps already taken"
    return Change(text, alters_run=True)


def _schedule_of(task: Task, manifest: RunManifest) -> Schedule:
    return task._schedule_for(resolve(manifest.values), manifest.splits["train"]["examples"])


def _changed_splits(old: RunManifest, new: RunManifest) -> list[Change]:
    """A split that only one side has is no change: evaluation was turned on or off."""
    changes = []
    for name in sorted(old.splits.keys() & new.splits.keys()):
        before = old.splits[name]
        after = new.splits[name]
        if before != after:
            counts = f"{before['examples']} before, {after['examples']} now"
            text = f"the list of {name} examples or their labels ({counts})"
            changes.append(Change(text, alters_run=True))
    return changes
