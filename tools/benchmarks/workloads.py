"""What every contender does, and how it reports. PyTorch's environment imports this too."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

Result = dict[str, Any]

# The shape of a batch, the classes, and the trained parameters that each side must have.
STEPS = {
    "r2plus1d": ((4, 8, 112, 112, 3), 400, 31_505_325),
    "r3d": ((4, 8, 112, 112, 3), 400, 33_371_472),
    "resnet": ((32, 112, 112, 3), 1000, 11_689_512),
}
TIMED_STEPS = 3
# The small CNN's width, its batch, and the steps of warm-up and of an epoch of Fashion-MNIST.
SMALL_WIDTH, SMALL_BATCH, WARM_STEPS, EPOCH_STEPS = 8, 128, 67, 469
# Clips for the input race, and how many batches are timed after as many of warm-up.
FRAMES, STRIDE, RESIZE, CROP, CLIP_BATCH, CLIP_BATCHES = 8, 2, (128, 171), 112, 8, 28


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def warm_seconds(step: Callable[[], object], count: int = TIMED_STEPS) -> list[float]:
    step()
    return [seconds(step) for _ in range(count)]


def serve(*contenders: Callable[..., Result]) -> None:
    """Runs the one that the command line names, with JSON arguments, and prints its result."""
    result = {x.__name__: x for x in contenders}[sys.argv[1]](**json.loads(sys.argv[2]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(json.dumps({"megabytes": peak} | result))
