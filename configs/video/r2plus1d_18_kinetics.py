"""R(2+1)D-18 on Kinetics-400, from scratch, for 8 GPUs.

    python -m tftrain.train --config=video/r2plus1d_18_kinetics --config.data.root=DIR --workdir=DIR

Published top-1: 57.5 per clip and 67.5 per video. Not reproduced here.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.depth = 18
    config.data.update(frames=16, stride=2, resize=(128, 171), crop=112)
    config.train.update(epochs=45, batch_size=128, tower_size=16)
    config.optimizer.update(name="sgd", lr=0.08, momentum=0.9, weight_decay=1e-4)
    config.schedule.update(name="boundaries", unit="epochs", warmup=10, boundaries=(20, 30, 40))
    config.checkpoint.every = 2000
    config.eval.every = 10000
    return config
