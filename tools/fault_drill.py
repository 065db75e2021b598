"""Puts a run through faults at random moments, and checks that it lost nothing.

Usage: python tools/fault_drill.py [--kills=30] [--seed=0] [flags of tftrain.train]

It kills the trainer, its loader processes and its evaluator, takes the data away, and leaves the
trainer no room to write. The run is a tiny one on images of its own, unless flags of train are
given. They apply to image/small, and that run's data is never taken away. It needs Linux.
"""

import argparse
import collections
import contextlib
import itertools
import math
import random
import re
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from support import forks, runs, tiny_task
from support.forks import Command
from tftrain.tasks.image.synthetic import write_shapes

STEPS_PER_FAULT = 10
SPARE_STEPS = 100
SAVE_EVERY = 5
MILESTONE_EVERY = 20
INLINE_EVERY = 30
WATCH = ["--watch", "--poll_seconds=0.1"]
IMAGES_PER_CLASS = (30, 6)  # For training and for evaluation.


class Trainer(Command):
    """One start of the trainer."""

    def __init__(self, workdir: Path, flags: list[str]) -> None:
        super().__init__("train", workdir, flags)

    @property
    def step(self) -> int:
        """The last step that it has logged, or 0."""
        for line in reversed(self.lines):
            if match := re.match(r"step (\d+)/", line):
                return int(match[1])
        return 0

    def loaders(self) -> list[psutil.Process]:
        """Returns its loader processes."""
        loaders = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):
                if "tftrain.loading.child" in " ".join(child.cmdline()):
                    loaders.append(child)
        return loaders


class Drill:
    """A trainer and an evaluator daemon, each of which starts again when a fault has ended it.

    Attributes:
        tally: how often each fault was dealt, and what came of them.
    """

    def __init__(self, workdir: Path, data: Path | None, flags: list[str], seed: int) -> None:
        self.tally: collections.Counter[str] = collections.Counter()
        self._workdir = workdir
        self._data = data
        self._flags = flags
        self._rng = random.Random(seed)
        self._watcher = Command("evaluate", workdir, WATCH)
        self._trainer = Trainer(workdir, flags)

    def run(self, count: int) -> None:
        """Deals the kinds of fault in turn, and then lets both processes finish."""
        try:
            for number, (name, deal) in enumerate(itertools.islice(self._faults(), count)):
                self._wait_for_step(number * STEPS_PER_FAULT + self._rng.randint(1, SAVE_EVERY))
                print(f"Fault {number + 1} at step {self._trainer.step}: {name}", flush=True)
                deal()
                self.tally[name] += 1
            self._end_trainer(0, "Finished")
            self._watcher.process.join()
            self._revive_watcher()
            self._watcher.expect_end(0)
        finally:
            self._trainer.process.kill()
            self._watcher.process.kill()

    def _faults(self) -> Iterator[tuple[str, Callable[[], None]]]:
        while True:
            yield "trainer killed", self._kill_trainer
            if self._data:
                yield "data folder renamed at an evaluation", self._rename_data_in_evaluation
            yield "loader killed", self._kill_loader
            yield "trainer killed in a save", self._kill_trainer_in_save
            yield "evaluator killed", self._kill_watcher
            if self._data:
                yield "data folder left empty for a moment", self._empty_data
            yield "disk full", self._fill_disk
            if self._data:
                yield "data folder renamed for a moment", self._rename_data
            yield "loader killed", self._kill_loader
            if self._data:
                yield "data gone until the trainer stops", self._lose_data

    def _kill_trainer(self) -> None:
        time.sleep(self._rng.uniform(0, 0.05))
        self._trainer.process.kill()
        self._restart_trainer(-signal.SIGKILL)

    def _kill_trainer_in_save(self) -> None:
        self._trainer.wait_for(self._is_saving)
        self._trainer.process.kill()
        self._restart_trainer(-signal.SIGKILL)

    def _kill_loader(self) -> None:
        trainer = self._trainer
        deaths = trainer.count("A loader died")
        trainer.wait_for(trainer.loaders)
        self._rng.choice(trainer.loaders()).kill()
        trainer.wait_for(lambda: trainer.count("A loader died") > deaths)

    def _kill_watcher(self) -> None:
        self._watcher.process.kill()
        self._watcher.process.join()
        self._watcher = Command("evaluate", self._workdir, WATCH)

    def _fill_disk(self) -> None:
        """Limits the size of the trainer's files, which gives real errors and needs no root."""
        if self._rng.random() < 0.5:
            self._trainer.wait_for(self._is_saving)
            written = 0
        else:  # A record is cut off.
            written = (self._workdir / "train/metrics.jsonl").stat().st_size
        limit = written + self._rng.randrange(1000)
        assert self._trainer.process.pid
        resource.prlimit(self._trainer.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
        self._restart_trainer(1, "Error: Could not write")

    def _rename_data(self) -> None:
        with self._data_away(leave_folder=False):
            time.sleep(self._rng.uniform(0, 1.5))

    def _rename_data_in_evaluation(self) -> None:
        self._wait_for_step(INLINE_EVERY * math.ceil((self._trainer.step + 1) / INLINE_EVERY))
        self._rename_data()

    def _empty_data(self) -> None:
        with self._data_away(leave_folder=True):
            time.sleep(self._rng.uniform(0, 1.5))

    def _lose_data(self) -> None:
        with self._data_away(leave_folder=self._rng.random() < 0.5):
            self._trainer.process.join()
        self._restart_trainer(1, "Error: The data has been away")

    @contextlib.contextmanager
    def _data_away(self, *, leave_folder: bool) -> Iterator[None]:
        assert self._data
        hidden = self._data.rename(self._data.with_name("hidden"))
        if leave_folder:
            self._data.mkdir()  # As a mount point would stay.
        yield
        hidden.replace(self._data)

    def _wait_for_step(self, step: int) -> None:
        self._trainer.wait_for(lambda: self._trainer.step >= step)
        self._revive_watcher()

    def _revive_watcher(self) -> None:
        """Starts the evaluator again if it has failed, as one may that starts without its data."""
        if status := self._watcher.process.exitcode:
            self._watcher.expect_end(status, "Error: ")
            self.tally["evaluators that stopped with a message"] += 1
            self._watcher = Command("evaluate", self._workdir, WATCH)

    def _restart_trainer(self, status: int, words: str = "") -> None:
        self._end_trainer(status, words)
        self._trainer = Trainer(self._workdir, self._flags)

    def _end_trainer(self, status: int, words: str) -> None:
        self._trainer.expect_end(status, words)
        self.tally["saves left half written"] += self._is_saving()
        self.tally["outages that the trainer noticed"] += self._trainer.count("has gone away")

    def _is_saving(self) -> bool:
        return any(self._workdir.glob("checkpoints/.partial-*"))


def own_scores(record: dict[str, object]) -> dict[str, object]:
    """Leaves out the best values so far, which depend on what other steps were scored."""
    return {name: value for name, value in record.items() if not name.startswith("best/")}


def check_claims(broken: Path, unbroken: Path, steps: int) -> dict[str, bool]:
    """Returns whether each claim holds of the run that had the faults."""
    trained = runs.records(broken)
    evaluations = runs.records(broken, "eval")
    evaluated = [record["step"] for record in evaluations]
    expected = {record["step"]: own_scores(record) for record in runs.records(unbroken, "eval")}
    # While the evaluator is dead, retention may take a checkpoint that is not a milestone.
    owed = {
        *range(MILESTONE_EVERY, steps, MILESTONE_EVERY),
        *range(INLINE_EVERY, steps, INLINE_EVERY),
        steps,
    }
    is_each_trained_once = [record["step"] for record in trained] == list(range(1, steps + 1))
    is_each_scored_once = len(set(evaluated)) == len(evaluated)
    is_each_whole = not any(record["unreadable"] for record in evaluations)
    is_each_the_same = all(own_scores(record) == expected[record["step"]] for record in evaluations)
    return {
        "the final state is bit-identical": runs.same_final_state(broken, unbroken),
        "every training step is recorded once": is_each_trained_once,
        "every loss is the same": runs.losses(broken) == runs.losses(unbroken),
        "no stand-in was trained on": not any(record["unreadable"] for record in trained),
        f"each of {len(evaluated)} evaluations is recorded once": is_each_scored_once,
        "every evaluation is of the whole split": is_each_whole,
        "every evaluation equals the unbroken run's": is_each_the_same,
        "no milestone or inline evaluation is missing": owed <= set(evaluated),
    }


def recipe_flags(own_data: Path | None) -> list[str]:
    """Given a folder, writes images there and returns the flags of the tiny run on them."""
    if not own_data:
        return ["--config=image/small"]  # A --config of the user's comes later, and wins.
    write_shapes(own_data, IMAGES_PER_CLASS)
    return [f"--config={tiny_task.__file__}", f"--config.data.root={own_data}"]


def start_unbroken_run(workdir: Path, flags: list[str], *, has_own_data: bool) -> Trainer:
    """Starts the run to compare with, on a copy of the data that nobody takes away."""
    data = workdir.with_name("unbroken-data") if has_own_data else None
    # Lost data can leave a checkpoint at any step, and so an evaluation to compare.
    keys = {"eval.every": 1 if has_own_data else SAVE_EVERY, "data.processes": 0}
    return Trainer(workdir, [*recipe_flags(data), *flags, *runs.as_flags(keys)])


def main() -> int:
    """Prints whether each claim holds, and returns 1 if any does not."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", dest="faults", type=int, default=30, help="how many faults")
    parser.add_argument("--seed", type=int, default=0)
    options, train_flags = parser.parse_known_args()
    steps = STEPS_PER_FAULT * options.faults + SPARE_STEPS
    keys = {
        "train.steps": steps,
        "log.every": 1,
        "checkpoint.every": SAVE_EVERY,
        "checkpoint.milestone_every": MILESTONE_EVERY,
        "eval.every": INLINE_EVERY,
        "data.processes": 2,
        "data.outage_seconds": 6,
    }
    has_own_data = not train_flags
    forks.share_tools_folder()
    with tempfile.TemporaryDirectory() as scratch:
        broken = Path(scratch) / "broken"
        unbroken = Path(scratch) / "unbroken"
        data = Path(scratch) / "data" if has_own_data else None
        flags = [*runs.as_flags(keys), *train_flags]
        reference = start_unbroken_run(unbroken, flags, has_own_data=has_own_data)
        try:
            drill = Drill(broken, data, [*recipe_flags(data), *flags], options.seed)
            drill.run(options.faults)
            reference.expect_end(0)
        finally:
            reference.process.kill()
        claims = check_claims(broken, unbroken, steps)
    print(f"{options.faults} faults in {steps} steps:")
    for name, count in sorted(drill.tally.items()):
        print(f"{count:3} {name}")
    return runs.report_claims(claims)


if __name__ == "__main__":
    sys.exit(main())
