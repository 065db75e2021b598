"""What tools/simulate_gpus.py and the tests have a simulated host do."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simulation.observer import observing
from tftrain import api


def train(recipe: str, workdir: Path, keys: Mapping[str, Any], gpus: int) -> dict[str, Any]:
    """Trains, saves and evaluates on all of this host's `gpus`, and returns what was seen."""
    with observing() as observed:
        api.train(recipe, workdir, keys, devices=f"gpu:{','.join(map(str, range(gpus)))}")
    return observed.summary(gpus)
