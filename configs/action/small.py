"""A narrow R3D-10 with an ROI head on tiny clips, sized for two CPU cores.

    python -m tftrain.train --config=action/small --config.data.root=DIR --workdir=runs/action

Without data.root it trains on generated actors, with one label each, or with several if
data.multi_label is true. docs/benchmarks.md has its scores.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("action")
    config.model.update(name="r3d", depth=10, width=8, grid=3, motion_gain=3.0)
    config.data.update(synthetic=True, frames=4, resize=52, crop=48, max_boxes=4, cache_gb=2.0)
    config.train.update(steps=400, batch_size=16, tower_size=8, clip_norm=5.0, deterministic=True)
    config.optimizer.update(name="adamw", lr=0.006, weight_decay=0.01)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.checkpoint.every = 200
    config.eval.update(every=200, batch_size=16)
    return config
