"""A detector on a grid, for scans of your own sensor and classes of your own. Two cores will do.

    python -m tftrain.train --config=lidar/custom --config.data.root=DIR --workdir=runs/custom

DIR holds points/ and labels/, as docs/own_lidar.md describes. The classes, the range, the features
and the grid's cell follow from them. Without data.root it trains on generated yards.
docs/benchmarks.md has its scores.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("lidar")
    config.model.name = "grid"
    config.data.update(layout="custom", synthetic=True, types=(), points=131072, paste=(8,))
    config.data.update(object_rotate=0.0, object_shift=0.0, rotate=180.0, zoom=0.05)
    config.train.update(steps=4000, batch_size=4, tower_size=2, clip_norm=10.0, deterministic=True)
    config.optimizer.update(name="adamw", lr=0.005, weight_decay=0.02)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.checkpoint.every = 500
    config.eval.update(every=2000, batch_size=2, min_score=0.1, nms_overlap=0.4, max_boxes=200)
    config.log.every = 100
    return config
