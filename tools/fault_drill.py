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

STEPS_PER_KILL, SAVE_EVERY, MILESTONE_EVERY, INLINE_EVERY = 10, 5, 20, 30
WATCH = ["-m", "tftrain.evaluate", "--watch", "--poll_seconds=0.1"]


class Drill:
    def __init__(self, workdir: Path, flags: list[str], seed: int) -> None:
        self.workdir, self.flags, self.rng = workdir, flags, random.Random(seed)
        self.watcher = runs.start(WATCH, workdir)
        self.trainer = runs.train(workdir, *flags)
        self.during_saves = 0

    def kill_trainer(self, after_step: int, in_a_save: bool) -> None:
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

    def kill_watcher(self) -> None:
        time.sleep(self.rng.uniform(0, 1))
        self.watcher.kill()
        self.watcher.wait()
        self.watcher = runs.start(WATCH, self.workdir)

    def _is_saving(self) -> bool:
        return any(self.workdir.glob("checkpoints/.partial-*"))


def verdicts(broken: Path, unbroken: Path, steps: int) -> dict[str, bool]:
    trained, scored = (runs.records(broken, folder) for folder in ("train", "eval"))
    evaluated = [record["step"] for record in scored]
    # While the evaluator is dead, retention may take a checkpoint that is not a milestone.
    owed = {
        *range(MILESTONE_EVERY, steps, MILESTONE_EVERY),
        *range(INLINE_EVERY, steps, INLINE_EVERY),
        steps,
    }
    return {
        "the final state is bit-identical": runs.same_final_state(broken, unbroken),
        "every training step is recorded once": [x["step"] for x in trained]
        == list(range(1, steps + 1)),
        "every loss is the same": [x["loss"] for x in trained]
        == [x["loss"] for x in runs.records(unbroken)],
        f"each of {len(evaluated)} evaluations is recorded once": len(set(evaluated))
        == len(evaluated),
        "no milestone or inline evaluation is missing": owed <= set(evaluated),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options, more = parser.parse_known_args()
    steps = STEPS_PER_KILL * (options.kills + 5)
    keys = {"train.steps": steps, "log.every": 1, "checkpoint.every": SAVE_EVERY}
    keys |= {"checkpoint.milestone_every": MILESTONE_EVERY, "eval.every": INLINE_EVERY}
    flags = ["--config=image/small", *(f"--config.{k}={v}" for k, v in keys.items()), *more]
    with tempfile.TemporaryDirectory() as scratch:
        broken, unbroken = Path(scratch) / "broken", Path(scratch) / "unbroken"
        runs.finish(runs.train(unbroken, *flags))
        drill = Drill(broken, flags, options.seed)
        try:
            for kill in range(options.kills):
                if kill % 3 == 2:
                    drill.kill_watcher()
                else:
                    drill.kill_trainer(
                        kill * STEPS_PER_KILL + drill.rng.randint(1, STEPS_PER_KILL), kill % 3 == 1
                    )
            runs.finish(drill.trainer)
            runs.finish(drill.watcher)
        finally:
            drill.trainer.kill()
            drill.watcher.kill()
        results = verdicts(broken, unbroken, steps)
    print(f"{options.kills} kills, of which {drill.during_saves} left a save half written")
    for claim, holds in results.items():
        print(f"{'yes' if holds else 'NO '} {claim}")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
