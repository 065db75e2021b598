"""The input side of multigrid."""

import dataclasses
import math
import operator

import numpy as np
from ml_collections import ConfigDict

from tftrain.loading.batches import BN_GROUPS, LoadedBatch, TowerLoader
from tftrain.sampling import ShuffledSampler
from tftrain.task import Split
from tftrain.tasks.video.multigrid import MultigridSchedule


class MultigridLoader(TowerLoader):
    """Keeps the number of towers, and gives each the step's clip shape, size and groups.

    The split has a method `reshaped(frames, crop)`.
    """

    def __init__(self, split: Split, schedule: MultigridSchedule, config: ConfigDict) -> None:
        train = config.train
        super().__init__(split, config.seed, train.batch_size, train.tower_size)
        self.open_sizes = {"clip": 4, "label": 1, BN_GROUPS: 1}
        self._schedule = schedule
        self._order = ShuffledSampler(len(split), train.batch_size, config.seed)
        self._groups = max(train.tower_size // config.multigrid.bn_group, 1)

    def __call__(self, step: int, tower: int) -> LoadedBatch:
        step = min(step, self._schedule.steps - 1)  # Prefetching looks past the end.
        grid = self._schedule.grid(step)
        batch = self._order.span(*self._schedule.consumed([step, step + 1]).tolist())
        reshape = operator.methodcaller("reshaped", grid.frames, grid.crop)
        loaded = self.run(dataclasses.replace(self.job(batch, step, tower), reshape=reshape))
        # The long cycle adds groups and the short cycle grows them. Factors are rounded, so that
        # with odd sizes only a divisor of the wanted count fits.
        groups = math.gcd(self._groups * grid.long_factor, len(loaded.indices))
        return dataclasses.replace(
            loaded, arrays=loaded.arrays | {BN_GROUPS: np.zeros(groups, np.float32)}
        )
