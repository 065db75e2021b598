"""A narrow PointNet++ on 128 points, sized for two CPU cores.

    python -m tftrain.train --config=points/small --config.data.root=DIR --workdir=runs/points

Without data.root it trains on generated solids. docs/benchmarks.md has its score. It does not
rotate its clouds, so it suits data in a standard pose.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("points")
    config.model.update(name="pointnet2_small", width=16, dropout=0.1)
    config.data.update(synthetic=True, points=128, rotate=0.0, zoom=0.05, shift=0.02, cache_gb=2.0)
    config.train.update(steps=2000, batch_size=64, tower_size=32, clip_norm=5.0, deterministic=True)
    config.optimizer.update(name="adamw", lr=0.01, weight_decay=0.01)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.checkpoint.every = 500
    config.eval.update(every=1000, batch_size=128)
    config.log.every = 50
    return config
