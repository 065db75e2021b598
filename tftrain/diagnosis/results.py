"""What passes between the doctor's own process, which has no TensorFlow, and the trials."""

from typing import NamedTuple

import numpy as np

MIN_LOGICAL_CPUS = 2  # A lone CPU would have nothing to be compared with.


class UsersRun(NamedTuple):
    """The flags that name a run."""

    recipe: str
    overrides: dict[str, str]


class Claimed(NamedTuple):
    """The devices that a request gives."""

    kind: str
    devices: int
    gpus_seen: int


class AllReduce(NamedTuple):
    """How an all-reduce went."""

    replicas: int
    is_right: bool
    megabytes: float
    seconds: float


class Steps(NamedTuple):
    """What a few steps of training gave."""

    losses: np.ndarray
    movement: np.ndarray  # Of all weights, from the first step to the last.


class Speeds(NamedTuple):
    """Examples a second, of each side without the other."""

    loading: float
    stepping: float
    loaders: str  # Such as "8 threads".
    advice: str  # For the case that loading is the slower.
