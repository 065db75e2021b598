"""Runs the manual's Slurm script through its time limit, and checks that the run lost nothing.

Usage, as root and with Debian's slurm-wlm: python tools/slurm_drill.py [--requeues=2]

The script is taken from docs/clusters.md as it stands. It trains a tiny task on the two nodes of a
private Slurm. The drill shortens the job's time limit, and Slurm and the script do the rest.
"""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from support import private_slurm, runs, tiny_task
from support.private_slurm import output_of, wait_until
from tftrain.tasks.image.synthetic import write_shapes

ROOT = Path(__file__).resolve().parents[1]
IMAGES_PER_CLASS = (30, 6)  # For training and for evaluation.
# Slurm looks at time limits every 30 seconds, and each start has work for longer than that.
STEPS_PER_START = 100
SECONDS_PER_EXAMPLE = 0.1


def documented_script() -> str:
    """Returns the manual's batch script."""
    page = (ROOT / "docs/clusters.md").read_text()
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", page, re.DOTALL)
    return script


def train_flags(folder: Path, requeues: int) -> list[str]:
    """Returns the flags that both runs share."""
    keys = {
        "data.root": folder / "data",
        "data.threads": 1,
        "train.steps": STEPS_PER_START * (requeues + 1),
        "log.every": 1,
    }
    return [f"--config={tiny_task.__file__}", *runs.as_flags(keys)]


class Job:
    """The documented script, submitted from a folder that holds its run.flags."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        script = documented_script()
        (folder / "job.sh").write_text(script)
        (self._warning_seconds,) = re.findall(r"--signal=\w+@(\d+)", script)
        os.chdir(folder)
        self._id = output_of("sbatch", "--parsable", "job.sh")

    def field(self, name: str) -> str:
        """Returns a value of `scontrol show job`."""
        return re.findall(rf"\b{name}=(\S+)", output_of("scontrol", "show", "job", self._id))[0]

    def reach_time_limit(self) -> None:
        """Lets the job take a step, shortens its limit to the warning, and awaits the requeue."""
        steps = self._steps()
        restarts = self.field("Restarts")
        limit = self.field("TimeLimit")
        self._wait_until(lambda: self._steps() > steps, "a step")
        run_minutes = int(self.field("RunTime").split(":")[1])
        self._update(f"TimeLimit={run_minutes}:{self._warning_seconds}")
        self._wait_until(lambda: self.field("Restarts") != restarts, "the requeue")
        self._wait_until(lambda: self.field("JobState") == "PENDING", "the job to leave its nodes")
        print(f"Requeued at step {self._steps()}.", flush=True)
        self._update(f"TimeLimit={limit}", "StartTime=now")  # Slurm would pause for two minutes.

    def finish(self) -> None:
        """Waits until the job has completed."""
        self._wait_until(lambda: self.field("JobState") == "COMPLETED", "the end")

    def _steps(self) -> int:
        return len(runs.records(self._folder / "run"))

    def _update(self, *settings: str) -> None:
        output_of("scontrol", "update", f"JobId={self._id}", *settings)

    def _wait_until(self, condition: Callable[[], bool], what: str) -> None:
        def holds_or_has_ended() -> bool:
            return condition() or self.field("JobState") in ("COMPLETED", "FAILED", "TIMEOUT")

        wait_until(holds_or_has_ended, what, self._folder)
        if not condition():
            private_slurm.fail(f"The job ended while the drill waited for {what}.", self._folder)


def train_under_slurm(folder: Path, requeues: int) -> None:
    """Trains into FOLDER/run. This is the part that runs in isolation."""
    private_slurm.start(folder / "slurm")
    slow = runs.as_flags({"data.seconds": SECONDS_PER_EXAMPLE, "data.processes": 1})
    flags = [*train_flags(folder, requeues), *slow, "--workdir=run"]
    (folder / "run.flags").write_text("\n".join(flags))
    job = Job(folder)
    for _ in range(requeues):
        job.reach_time_limit()
    job.finish()


def check_claims(folder: Path, requeues: int) -> dict[str, bool]:
    """Returns whether each claim holds of the run under Slurm."""
    run = folder / "run"
    unbroken = folder / "unbroken"
    (output,) = [path.read_text() for path in folder.glob("slurm-*.out")]
    saved = re.findall(r"Stopped and saved at step (\d+)", output)
    resumed = re.findall(r"Resuming from step (\d+)", output)
    clusters = output.count(f"Waiting for all {len(private_slurm.NODES)} workers")
    return {
        "every start took both nodes as its workers": clusters == requeues + 1,
        "every time limit led to a save": len(saved) == requeues,
        "every requeue resumed from that save": resumed == saved,
        "every loss is the same": runs.losses(run) == runs.losses(unbroken),
        "the scores are the same": runs.records(run, "eval") == runs.records(unbroken, "eval"),
        "the final state is bit-identical": runs.same_final_state(run, unbroken),
    }


def main() -> int:
    """Prints whether each claim holds, and returns 1 if any does not."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--requeues", type=int, default=2)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        train_under_slurm(options.inside, options.requeues)
        return 0
    # The script's `python` is to be this one, and to find this tftrain and the tiny task.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    os.environ["PYTHONPATH"] = os.pathsep.join([str(ROOT), str(ROOT / "tools")])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_shapes(folder / "data", IMAGES_PER_CLASS)
        command = [sys.executable, __file__, f"--requeues={options.requeues}", f"--inside={folder}"]
        if private_slurm.run_isolated(command):
            return 1
        flags = train_flags(folder, options.requeues)
        runs.finish(runs.train(folder / "unbroken", *flags, "--devices=cpu"))
        claims = check_claims(folder, options.requeues)
    print(f"Under {output_of('slurmd', '-V')}, against one unbroken process:")
    return runs.report_claims(claims)


if __name__ == "__main__":
    sys.exit(main())
