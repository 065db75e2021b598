"""Kills a trainer and its evaluator at random moments, and checks that the run lost nothing.

Usage: python tools/fault_drill.py [--kills=30] [--seed=0] [flags of tftrain.train]

Two kills in three hit the trainer, every other one of them in the middle of a save.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

from support import runs

STEPS_PER_KILL = 10
SAVE_EVERY = 5
MILESTONE_EVERY = 20
INLINE_EVERY = 30
WATCH = ["-m", "tftrain.evaluate", "--watch", "--poll_seconds=0.1"]


class Drill:
    """A trainer and an evaluator daemon, each of which starts again when it is killed."""

    def __init__(self, workdir: Path, flags: list[str], seed: int) -> None:
        self.workdir = workdir
        self.flags = flags
        self.rng = random.Random(seed)
        self.watcher = runs.start(WATCH, workdir)
        self.trainer = runs.train(workdir, *flags)
        self.during_saves = 0

    def run(self, kills: int) -> None:
        """Kills the trainer, the trainer in a save and the daemon in turn, and lets both finish."""
        try:
            for kill in range(kills):
                if kill % 3 == 2:
                    self._kill_watcher()
                else:
                    step = kill * STEPS_PER_KILL + self.rng.randint(1, STEPS_PER_KILL)
                    self._kill_trainer(step, in_a_save=kill % 3 == 1)
            runs.finish(self.trainer)
            runs.finish(self.watcher)
        finally:
            self.trainer.kill()
            self.watcher.kill()

    def _kill_trainer(self, after_step: int, *, in_a_save: bool) -> None:
        runs.wait_for_records(self.trainer, self.workdir, after_step)
        if in_a_save:
            runs.wait_for(self.trainer, self._is_saving, pause=0.0005)
        else:
            time.sleep(self.rng.uniform(0, 0.2))
        if self.trainer.poll() is not None:
            sys.exit("The trainer ended before it could be killed. Use a slower config.")
        self.trainer.kill()
        self.trainer.wait()
        self.during_saves += self._is_saving()
        self.trainer = runs.train(self.workdir, *self.flags)

    def _kill_watcher(self) -> None:
        time.sleep(self.rng.uniform(0, 1))
        self.watcher.kill()
        self.watcher.wait()
        self.watcher = runs.start(WATCH, self.workdir)

    def _is_saving(self) -> bool:
        return any(self.workdir.glob("checkpoints/.partial-*"))


def check_claims(broken: Path, unbroken: Path, steps: int) -> dict[str, bool]:
    """Returns whether each claim holds of the run that was killed."""
    trained = [record["step"] for record in runs.records(broken)]
    evaluated = [record["step"] for record in runs.records(broken, "eval")]
    # While the evaluator is dead, retention may take a checkpoint that is not a milestone.
    owed = {
        *range(MILESTONE_EVERY, steps, MILESTONE_EVERY),
        *range(INLINE_EVERY, steps, INLINE_EVERY),
        steps,
    }
    is_each_scored_once = len(set(evaluated)) == len(evaluated)
    return {
        "the final state is bit-identical": runs.same_final_state(broken, unbroken),
        "every training step is recorded once": trained == list(range(1, steps + 1)),
        "every loss is the same": runs.losses(broken) == runs.losses(unbroken),
        f"each of {len(evaluated)} evaluations is recorded once": is_each_scored_once,
        "no milestone or inline evaluation is missing": owed <= set(evaluated),
    }


def main() -> int:
    """Prints whether each claim holds, and returns 1 if any does not."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options, train_flags = parser.parse_known_args()
    steps = STEPS_PER_KILL * (options.kills + 5)
    keys = {
        "train.steps": steps,
        "log.every": 1,
        "checkpoint.every": SAVE_EVERY,
        "checkpoint.milestone_every": MILESTONE_EVERY,
        "eval.every": INLINE_EVERY,
    }
    flags = ["--config=image/small", *runs.as_flags(keys), *train_flags]
    with tempfile.TemporaryDirectory() as scratch:
        broken = Path(scratch) / "broken"
        unbroken = Path(scratch) / "unbroken"
        runs.finish(runs.train(unbroken, *flags))
        drill = Drill(broken, flags, options.seed)
        drill.run(options.kills)
        claims = check_claims(broken, unbroken, steps)
    print(f"{options.kills} kills, of which {drill.during_saves} left a save half written")
    for claim, holds in claims.items():
        print(f"{'yes' if holds else 'NO '} {claim}")
    return 0 if all(claims.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
