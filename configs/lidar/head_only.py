"""A second stage: starts from a run of lidar/small, and trains only the head, on only its losses.

    python -m tftrain.train --config=lidar/small --config.data.root=KITTI --workdir=runs/lidar
    python -m tftrain.train --config=lidar/head_only --config.data.root=KITTI \\
        --config.init.weights=runs/lidar --workdir=runs/head

All else stays as it was, its batch-norm statistics too. To follow the full model, also set
model.name=3dssd and data.points=16384. No figure is published for it.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("lidar")
    config.model.name = "3dssd_small"
    config.init.weights = "runs/lidar"
    config.data.update(synthetic=True, points=8192)
    config.data.update(object_rotate=0.0, object_shift=0.0, rotate=0.0, zoom=0.0)
    config.train.update(trainable=("head/",), losses=("class", "offset", "angle", "corner"))
    config.train.update(steps=500, batch_size=4, tower_size=2, clip_norm=5.0, deterministic=True)
    config.optimizer.update(name="adam", lr=0.0005)
    config.eval.update(every=500, min_score=0.1)
    return config
