"""How many cores this process may use, which under Slurm or Kubernetes is not all that it sees."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Returns the cores that this process may run on, or its CPU quota if that is less."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    return min([len(os.sched_getaffinity(0)), *_quotas()])


def _quotas() -> Iterator[int]:
    """Yields the quotas of this process's control group and of those above it, in whole cores."""
    for membership in _read(_MEMBERSHIPS).splitlines():
        _, controllers, name = membership.split(":", maxsplit=2)
        group = Path(name.lstrip("/"))
        # A container may have only its own group, mounted as the top one.
        for folder in (group, *group.parents):
            match _quota_and_period(controllers, folder).split():
                case [quota, period] if quota.isdecimal():  # No limit reads "max" or "-1".
                    yield math.ceil(int(quota) / int(period))


def _quota_and_period(controllers: str, group: Path) -> str:
    if not controllers:  # Version 2 of control groups has one tree for all controllers.
        return _read(_CGROUPS / group / "cpu.max")
    if "cpu" in controllers.split(","):
        folder = _CGROUPS / "cpu" / group
        return f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
    return ""


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
