"""R(2+1)D-18 on Kinetics-400, from scratch, for 8 GPUs.

    python -m tftrain.train --config=video/r2plus1d_18_kinetics --workdir=DIR \\
        --config.data.root=KINETICS

Published top-1: 57.5 per clip and 67.5 per video. Not reproduced.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.depth = 18
    config.data.update(frames=16, stride=2, resize=(128, 171), crop=112)
    config.train.update(epochs=45, epoch_size=1_000_000, batch_size=128, tower_size=16)
    config.optimizer.update(name="sgd", lr=0.08, weight_decay=1e-4)
    config.schedule.update(name="boundaries", unit="epochs", warmup=10, boundaries=(20, 30, 40))
    config.checkpoint.every = 2000
    config.eval.update(every=20_000, clips=5)
    return config
