"""The tasks of a Slurm job step, from the variables that srun gives each of them."""

import dataclasses
import itertools
import os
import re
from pathlib import Path

from tftrain.console import log
from tftrain.errors import InputError

# Linux takes the ports of outgoing connections from 32768 on.
_FIRST_PORT = 12_000
_PORT_COUNT = 18_000
_LAST_PORT = 65_535
# Near the golden section of the range, so that jobs with close ids get ports that are far apart.
_PORTS_PER_JOB = 11_123
_PORTS_PER_STEP = 257

_NODE_PATTERN = re.compile(r"(?:\[[^\]]*\]|[^,])+")  # A comma in brackets does not end it.


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobStep:
    """The tasks that one srun started, as one of them sees it."""

    addresses: tuple[str, ...]  # Node by node.
    index: int  # This task's place in `addresses`.
    local_index: int  # Its place among the tasks on its node.
    tasks_per_node: int  # On the node that has most.

    def own_gpus(self, visible: int) -> range | None:
        """Returns which of the visible GPUs are this task's, or None if no other task sees them.

        Raises:
            InputError: there are fewer GPUs than tasks.
        """
        if self.tasks_per_node == 1 or not visible or not _are_all_of_the_node(visible):
            return None
        share, idle = divmod(visible, self.tasks_per_node)
        if not share:
            raise InputError(
                f"Slurm has put {self.tasks_per_node} tasks on a node where they see {visible} "
                "GPUs. Give srun --ntasks-per-node=1, which uses them all."
            )
        if idle:
            log.warning(
                f"{idle} of a node's {visible} GPUs stay idle, because it has "
                f"{self.tasks_per_node} tasks. To use all, give srun --ntasks-per-node=1."
            )
        return range(self.local_index * share, (self.local_index + 1) * share)


def read_step() -> JobStep | None:
    """Returns the step that this process is a task of, or None if it is on its own.

    The SLURM_JOB_* variables and SLURM_NTASKS say only what was allocated, and a single process
    in a batch script has them too.

    Raises:
        InputError: the variables are incomplete or contradict each other.
    """
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") == "1" or _is_typed_in_a_terminal():
        return None
    try:
        return _parse_step()
    except (KeyError, ValueError) as error:
        reason = f"{error} is not set" if isinstance(error, KeyError) else error
        raise InputError(
            f"Slurm's variables do not describe a job step: {reason}. Set TF_CONFIG to the "
            "cluster, or to {} for a single process."
        ) from None


def expand_nodes(text: str) -> list[str]:
    """Returns gpu08, gpu09, gpu12 and login for "gpu[08-09,12],login"."""
    names = []
    for pattern in _NODE_PATTERN.findall(text):
        parts = re.split(r"\[(.*?)\]", pattern)  # Text and what stands in brackets, in turn.
        choices = [
            _expand_ranges(part) if place % 2 else [part] for place, part in enumerate(parts)
        ]
        names += ["".join(choice) for choice in itertools.product(*choices)]
    return names


def _parse_step() -> JobStep | None:
    nodes = expand_nodes(os.environ["SLURM_STEP_NODELIST"])
    counts = _expand_counts(os.environ["SLURM_STEP_TASKS_PER_NODE"])
    if len(counts) != len(nodes) or sum(counts) != _number("SLURM_STEP_NUM_TASKS"):
        raise ValueError("SLURM_STEP_TASKS_PER_NODE does not fit the step's nodes and tasks")
    hosts = [node for node, count in zip(nodes, counts, strict=True) for _ in range(count)]
    node = os.environ["SLURMD_NODENAME"]
    local_tasks = hosts.count(node)
    # A batch script is the only task on its node, but keeps the step that it was submitted from.
    if os.environ["SLURM_GTIDS"] == "0" and local_tasks != 1:
        return None
    local_index = _number("SLURM_LOCALID")
    if local_index >= local_tasks:
        raise ValueError(f"the step has no task {local_index} on {node}")
    first_port = _first_port(len(hosts))
    return JobStep(
        addresses=tuple(f"{host}:{port}" for port, host in enumerate(hosts, first_port)),
        # SLURM_PROCID goes node by node only under one of Slurm's distributions.
        index=hosts.index(node) + local_index,
        local_index=local_index,
        tasks_per_node=max(counts),
    )


def _are_all_of_the_node(visible_gpus: int) -> bool:
    """Whether neither Slurm's binding nor the user has narrowed this task's view of the GPUs."""
    on_node = os.environ.get("SLURM_GPUS_ON_NODE", "")
    if on_node.isdecimal():
        return visible_gpus >= int(on_node)
    return "CUDA_VISIBLE_DEVICES" not in os.environ


def _is_typed_in_a_terminal() -> bool:
    """Whether this runs below the shell of `srun --pty`, whose other tasks do not run it.

    A step that is started from that shell inherits the variable, but has no terminal.
    """
    is_the_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    if "SLURM_PTY_PORT" not in os.environ or is_the_task:
        return False
    try:
        Path(os.ctermid()).open("rb").close()
    except OSError:
        return False
    return True


def _expand_ranges(text: str) -> list[str]:
    numbers = []
    for item in text.split(","):
        first, _, last = item.partition("-")
        span = range(int(first), int(last or first) + 1)
        numbers += [str(number).zfill(len(first)) for number in span]
    return numbers


def _expand_counts(text: str) -> list[int]:
    """Returns 2, 2, 2 and 1 for "2(x3),1"."""
    counts = []
    for item in text.split(","):
        count, _, repeats = item.removesuffix(")").partition("(x")
        counts += [int(count)] * int(repeats or 1)
    return counts


def _first_port(tasks: int) -> int:
    """Returns the chief's port, which all tasks work out alike. The others' follow it."""
    chosen = os.environ.get("TFTRAIN_PORT")
    if not chosen:
        offset = _number("SLURM_JOB_ID") * _PORTS_PER_JOB
        offset += _number("SLURM_STEP_ID") * _PORTS_PER_STEP
        return _FIRST_PORT + offset % _PORT_COUNT
    highest = _LAST_PORT - tasks + 1
    if not chosen.isdecimal() or not 1 <= int(chosen) <= highest:
        raise InputError(f"TFTRAIN_PORT must be a number from 1 to {highest}, not {chosen!r}.")
    return int(chosen)


def _number(name: str) -> int:
    if not os.environ[name].isdecimal():
        raise ValueError(f"{name} is not a number")
    return int(os.environ[name])
