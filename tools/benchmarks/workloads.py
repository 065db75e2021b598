"""What every contender does, and how it reports. PyTorch's environment imports this too."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Result = dict[str, Any]


class StepWorkload(NamedTuple):
    """One training step. Each side checks its count of parameters, so all race one network."""

    batch_shape: tuple[int, ...]
    classes: int
    parameters: int


STEPS = {
    "r2plus1d": StepWorkload((4, 8, 112, 112, 3), classes=400, parameters=31_505_325),
    "r3d": StepWorkload((4, 8, 112, 112, 3), classes=400, parameters=33_371_472),
    "resnet": StepWorkload((32, 112, 112, 3), classes=1000, parameters=11_689_512),
    "vit": StepWorkload((8, 224, 224, 3), classes=1000, parameters=22_004_200),
}
TIMED_STEPS = 7
BLOCK_WIDTHS = (64, 64, 128, 128, 256, 256, 512, 512)  # Of a residual network of depth 18.
STEM_MIDDLE_WIDTH = 45  # Between the two halves of R(2+1)D's stem.
VIT_WIDTH = 384
VIT_DEPTH = 12
VIT_HEADS = 6
VIT_PATCH = 14
LEARNING_RATE = 0.001
MOMENTUM = 0.9
# In training: two for the forward pass, and two such products in the backward pass.
FLOPS_PER_MULTIPLY_ADD = 6

# An epoch of the small CNN on Fashion-MNIST.
SMALL_WIDTH = 8
SMALL_BATCH = 128
WARM_STEPS = 67
EPOCH_STEPS = 469
STEPS_PER_CALL = 7

# The clips of the input race. As many batches of warm-up come before the timed ones.
FRAMES = 8
STRIDE = 2
RESIZE = (128, 171)
CROP = 112
CLIP_BATCH = 8
CLIP_BATCHES = 28

# The towers that loader processes hand over: 4.8 MB each, as in ImageNet's recipe.
HANDOVER_SHAPE = (32, 224, 224, 3)
HANDOVER_TOWERS = 200


def middle_width(inputs: int, outputs: int) -> int:
    """Returns the width at which a 1x3x3 and a 3x1x1 convolution have a 3x3x3 one's parameters."""
    return 27 * inputs * outputs // (9 * inputs + 3 * outputs)


def seconds(work: Callable[[], object]) -> float:
    """Returns the wall time of one call."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def warm_seconds(work: Callable[[], object], count: int = TIMED_STEPS) -> list[float]:
    """Times several calls, after one that is not timed."""
    work()
    return [seconds(work) for _ in range(count)]


def step_seconds(step: Callable[[], object], count: int = TIMED_STEPS) -> Result:
    """Times a first step, which traces or compiles, apart from the warm ones after it."""
    return {"first_seconds": seconds(step), "seconds": [seconds(step) for _ in range(count)]}


def peak_megabytes() -> float:
    """Returns this process's peak resident memory. `getrusage` would start from its parent's."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) * 1024 / 1e6


def serve(*contenders: Callable[..., Result]) -> None:
    """Runs the function that the command line names, with JSON arguments, and prints its result."""
    name, arguments = sys.argv[1:]
    by_name = {contender.__name__: contender for contender in contenders}
    result = by_name[name](**json.loads(arguments))
    print(json.dumps({"megabytes": peak_megabytes()} | result))
