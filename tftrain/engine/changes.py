"""What differs between a stored run and the command that wants to go on with it."""

import dataclasses

from tftrain.config import resolve
from tftrain.config.loading import flatten, keys_of
from tftrain.engine.multigrid import make_schedule
from tftrain.errors import some
from tftrain.rundir.run import Description


@dataclasses.dataclass(frozen=True)
class Change:
    text: str
    harmless: bool


def find_changes(old: Description, new: Description, step: int) -> list[Change]:
    """`step` is how far the old run has come."""
    # Through today's defaults, so that a key added since the run began is no change.
    old_config, new_config = resolve(old.values), resolve(new.values)
    before, after = flatten(old_config), flatten(new_config)
    if before["task"] != after["task"]:
        return [Change(f"task: {before['task']!r} -> {after['task']!r}", harmless=False)]
    keys = keys_of(after["task"])
    changes = [
        Change(
            f"{name}: {before.get(name)!r} -> {after.get(name)!r}",
            harmless=name in keys and keys[name].harmless,
        )
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]
    if old.steps != new.steps:
        old_schedule = make_schedule(old_config, old.splits["train"]["examples"])
        new_schedule = make_schedule(new_config, new.splits["train"]["examples"])
        same = old_schedule.agrees_with(new_schedule, step)
        remark = "" if same else f", which changes the schedule of the {step} steps already taken"
        changes.append(Change(f"length: {old.steps} -> {new.steps} steps{remark}", same))
    if old.classes != new.classes:
        changes.append(Change(f"classes: {some(old.classes)} -> {some(new.classes)}", False))
    for name in sorted(old.splits.keys() & new.splits.keys()):
        if old.splits[name] != new.splits[name]:
            counts = f"{old.splits[name]['examples']} before, {new.splits[name]['examples']} now"
            changes.append(Change(f"the list of {name} examples or their labels ({counts})", False))
    return changes
