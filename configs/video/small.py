"""A narrow R(2+1)D-10 on tiny clips, sized for two CPU cores.

    python -m tftrain.train --config=video/small --config.data.root=DIR --workdir=runs/small

Without data.root it trains on generated clips of moving shapes. No figure is published for it.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(depth=10, width=8, dropout=0.1, motion_gain=10.0)
    config.data.update(synthetic=True, frames=8, stride=2, resize=(36, 36), crop=32, cache_gb=2.0)
    config.train.update(steps=300, batch_size=32, tower_size=8, clip_norm=5.0, deterministic=True)
    config.optimizer.update(name="adamw", lr=0.002, weight_decay=0.01)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.checkpoint.every = 100
    config.eval.update(every=100, batch_size=16)
    config.log.every = 10
    return config
