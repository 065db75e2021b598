"""3DSSD on KITTI's cars, with the settings of Yang et al. (2020).

    python -m tftrain.train --config=lidar/3dssd_kitti_car --config.data.root=KITTI --workdir=DIR

Published on val, 3D: 91.71 easy, 83.30 moderate and 80.44 hard. That has not been reproduced.

These still differ from the authors' code, github.com/dvlab-research/3DSSD:

- It leaves out the frames with no car from evaluation too, and we score them all. It also leaves
  out frames whose cars hold no point, and we train on those.
- It may paste or move a car into other objects, such as vans, and we keep them apart.
- It tries 100 times to move a car, and we try 10 times. We never move one that meets another box.
- It clears round the cars after it has scaled a scene, and we clear before.
- It needs planes/. Without that folder, we paste a car at the height where it was seen.
- For the vote loss it grows a box by 0.1 m upwards, and we by half of that upwards and downwards.
- Its offset loss also moves the candidates, through its targets. Ours does not.
- Its layers start from Glorot's uniform weights. Ours start from He's normal ones, and our output
  layers near fixed values.
- It saves a checkpoint to evaluate every 807 steps, and we evaluate every 4,000.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("lidar")
    config.data.update(paste_mode="add", object_margin=0.1, clearance=(0.5, 2.0, 0.5))
    config.data.skip_empty_frames = True
    config.train.update(steps=80700, batch_size=8, tower_size=4, clip_norm=5.0, clip_per_tower=True)
    config.train.class_reduction = "mean"
    config.optimizer.update(name="adam", lr=0.002)
    config.schedule.update(name="boundaries", unit="fraction", boundaries=(0.8,))  # Step 64,560.
    config.bn.decay = True
    config.eval.every = 4000
    return config
