"""3DSSD on KITTI's cars, pedestrians and cyclists at once, on the car recipe's schedule.

    python -m tftrain.train --config=lidar/3dssd_kitti_3class --config.data.root=KITTI --workdir=DIR

It has not been trained to its end, and has no published figure to compare with. The authors' code
has settings for cars alone, so the numbers of pasted pedestrians and cyclists are ours. All that
lidar/3dssd_kitti_car lists as different from that code differs here too.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("lidar")
    config.data.update(types=("Car", "Pedestrian", "Cyclist"), paste=(15, 10, 10))
    config.data.update(paste_mode="add", object_margin=0.1, clearance=(0.5, 2.0, 0.5))
    config.data.skip_empty_frames = True
    config.train.update(steps=80700, batch_size=8, tower_size=4, clip_norm=5.0, clip_per_tower=True)
    config.train.class_reduction = "mean"
    config.optimizer.update(name="adam", lr=0.002)
    config.schedule.update(name="boundaries", unit="fraction", boundaries=(0.8,))
    config.bn.decay = True
    config.eval.every = 4000
    return config
