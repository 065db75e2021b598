"""Loads towers in the shapes that a multigrid schedule gives their steps."""

import dataclasses
import math
import operator

import numpy as np
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.loading.batches import BN_GROUPS, TowerLoader
from tftrain.loading.layout import LoadedBatch
from tftrain.sampling import ShuffledSampler
from tftrain.task import Split
from tftrain.tasks.video.multigrid import MultigridSchedule


class MultigridLoader(TowerLoader):
    """Keeps the number of towers, and gives each the step's clip shape, size and groups.

    The split has a method `reshaped(frames, crop, may_zoom=...)`.
    """

    def __init__(self, split: Split, schedule: MultigridSchedule, config: ConfigDict) -> None:
        train = config.train
        super().__init__(split, config.seed, train.batch_size, train.tower_size)
        # How many leading axes of each array change in size from step to step.
        self.open_sizes = {"clip": 4, "label": 1, "mix": 1, "box": 1, BN_GROUPS: 1}
        self._schedule = schedule
        self._may_zoom = config.multigrid.zoom
        self._order = ShuffledSampler(
            len(split), train.batch_size, config.seed, config.data.shuffle_block
        )
        self._base_groups = max(train.tower_size // config.multigrid.bn_group, 1)

    @override
    def __call__(self, step: int, tower: int) -> LoadedBatch:
        step = min(step, self._schedule.steps - 1)  # Prefetching looks past the end.
        grid = self._schedule.grid(step)
        start, stop = self._schedule.consumed([step, step + 1]).tolist()
        request = self.request(self._order.span(start, stop), step, tower)
        # Unlike a lambda, this can be sent to a worker process.
        reshape = operator.methodcaller("reshaped", grid.frames, grid.crop, may_zoom=self._may_zoom)
        loaded = self.run(dataclasses.replace(request, reshape=reshape))
        # The long cycle adds groups and the short cycle grows them. Factors are rounded, so that
        # with odd sizes only a divisor of the wanted count fits.
        groups = math.gcd(self._base_groups * grid.long_factor, len(loaded.indices))
        arrays = loaded.arrays | {BN_GROUPS: np.zeros(groups, np.float32)}
        return dataclasses.replace(loaded, arrays=arrays)
