"""3DSSD on KITTI's cars, with the settings of Yang et al. (2020).

    python -m tftrain.train --config=lidar/3dssd_kitti_car --config.data.root=KITTI --workdir=DIR

Published on val, 3D: 91.71 easy, 83.30 moderate and 80.44 hard. That has not been reproduced. The
published code leaves out frames with no car, and we score them all.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("lidar")
    config.train.update(steps=80700, batch_size=8, tower_size=4, clip_norm=5.0, clip_per_tower=True)
    config.optimizer.update(name="adam", lr=0.002)
    config.schedule.update(name="boundaries", unit="fraction", boundaries=(0.8,))  # Step 64,560.
    config.bn.decay = True
    config.eval.every = 4000
    return config
