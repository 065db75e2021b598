"""A Slurm cluster of two nodes on this machine, which nothing outside it can reach or see.

It lives in Linux namespaces of its own. Its network has only the loopback interface, its nodes
have names in an /etc/hosts of its own, and all its processes end with the first one. The nodes
claim the CPUs, memory and GPUs of large machines, so that a script for those is accepted.
"""

import os
import shutil
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

NODES = {"node09": "127.0.0.9", "node10": "127.0.0.10"}

_PROGRAMS = ("ip", "mungekey", "munged", "sbatch", "slurmctld", "slurmd", "unshare")
_GPUS_PER_NODE = 4
_FIRST_NODE_PORT = 6820
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 600
_QUOTED_LINES = 25

_SETTINGS = """\
ClusterName=private
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
GresTypes=gpu
MailProg=/bin/true
NodeName=DEFAULT CPUs=64 RealMemory=500000 Gres=gpu:{gpus}
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""


def run_isolated(command: Sequence[str]) -> int:
    """Runs a command that may call `start`, and returns its status once nothing of it is left."""
    missing = [program for program in _PROGRAMS if not shutil.which(program)]
    if missing or os.geteuid():
        sys.exit("Run this as root, after: apt-get install slurm-wlm iproute2")
    namespaces = ["--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
    # The first process must collect the orphans, as a shell does while it waits.
    first_process = ["sh", "-c", '"$@"; exit', "sh"]
    return subprocess.run(["unshare", *namespaces, *first_process, *command]).returncode


def start(folder: Path) -> None:
    """Starts the daemons with their files in a new folder, and points Slurm's commands at them."""
    if os.getppid() != 1:
        sys.exit("A private Slurm starts only under run_isolated.")
    folder.mkdir()
    _set_up_network(folder)
    os.environ["SLURM_CONF"] = str(_write_settings(folder))
    output_of("mungekey", f"--keyfile={folder}/munge.key")
    munge_files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
    output_of("munged", "--force", f"--socket={folder}/munge.socket", *munge_files)
    _start_daemon(folder / "slurmctld.log", "slurmctld", "-D")
    for node in NODES:
        _start_daemon(folder / f"{node}.log", "slurmd", "-D", "-N", node)
    wait_until(lambda: len(_idle_nodes()) == len(NODES), "the nodes to start", folder)


def output_of(*command: str) -> str:
    """Runs a command, which must succeed, and returns what it printed."""
    return subprocess.check_output(command, text=True).strip()


def wait_until(condition: Callable[[], object], what: str, folder: Path) -> None:
    """Waits for the condition. If it never holds, exits with the ends of the logs in a folder."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            fail(f"Gave up waiting for {what}.", folder)
        time.sleep(_POLL_SECONDS)


def fail(message: str, folder: Path) -> None:
    """Exits with the ends of the daemons' logs and the jobs' output below a folder."""
    for path in sorted([*folder.rglob("*.log"), *folder.rglob("slurm-*.out")]):
        print(f"{path.name}:", *path.read_text().splitlines()[-_QUOTED_LINES:], sep="\n  ")
    sys.exit(message)


def _set_up_network(folder: Path) -> None:
    output_of("hostname", "localhost")
    output_of("ip", "link", "set", "lo", "up")
    hosts = ["127.0.0.1 localhost"]
    for node, address in NODES.items():
        output_of("ip", "address", "add", address, "dev", "lo")
        hosts.append(f"{address} {node}")
    for name, lines in (("hosts", hosts), ("resolv.conf", [])):
        (folder / name).write_text("".join(f"{line}\n" for line in lines))
        output_of("mount", "--bind", str(folder / name), f"/etc/{name}")


def _write_settings(folder: Path) -> Path:
    for number in range(_GPUS_PER_NODE):
        os.mknod(folder / f"gpu{number}", stat.S_IFCHR, Path(os.devnull).stat().st_rdev)
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-{_GPUS_PER_NODE - 1}]\n")
    nodes = [f"NodeName={node} Port={port}" for port, node in enumerate(NODES, _FIRST_NODE_PORT)]
    path = folder / "slurm.conf"
    path.write_text(_SETTINGS.format(folder=folder, gpus=_GPUS_PER_NODE, nodes="\n".join(nodes)))
    return path


def _start_daemon(log: Path, *command: str) -> None:
    with log.open("w") as output:
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)


def _idle_nodes() -> list[str]:
    command = ["sinfo", "--noheader", "--Node", "--responding", "--states=idle", "--format=%N"]
    return subprocess.run(command, capture_output=True, text=True).stdout.split()
