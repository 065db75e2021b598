"""A two-level 3DSSD on 8,192 points, sized for two CPU cores.

    python -m tftrain.train --config=lidar/small --config.data.root=KITTI --workdir=runs/lidar

Without data.root it trains on generated streets. docs/benchmarks.md has its scores. It augments
only by pasting and mirroring, so that it fits quickly. For unseen frames, train longer and with
more.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("lidar")
    config.model.name = "3dssd_small"
    config.data.update(synthetic=True, points=8192)
    config.data.update(object_rotate=0.0, object_shift=0.0, rotate=0.0, zoom=0.0)
    config.train.update(steps=2500, batch_size=4, tower_size=2, clip_norm=5.0, deterministic=True)
    config.optimizer.update(name="adamw", lr=0.006, weight_decay=0.01)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.03)
    config.checkpoint.every = 500
    config.eval.update(every=1250, min_score=0.1)
    config.log.every = 50
    return config
