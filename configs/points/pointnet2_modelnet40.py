"""Single-scale PointNet++ on ModelNet40, with the settings of Qi et al. (2017).

    python -m tftrain.train --config=points/pointnet2_modelnet40 --config.data.root=DIR \\
        --workdir=runs/modelnet

Published: top-1 0.907. That has not been reproduced.

These still differ from the authors' code, github.com/charlesq34/pointnet2:

- It scales a training cloud by 0.8 to 1.25, and we by 0.8 to 1.2.
- It takes the points of the HDF5 files as they are. We fit the first 1,024 to the unit sphere.
- It votes only in a final evaluation, and we in every one.
- Its layers start from Glorot's uniform weights. Ours start from He's normal ones, and our head
  near zero.
"""

import math

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("points")
    config.model.dropout = 0.5
    config.data.update(sampling="first", tilt=math.degrees(0.06), cache_gb=2.0)
    config.train.update(epochs=251, batch_size=16, tower_size=16)
    config.optimizer.update(name="adam", lr=0.001)
    config.schedule.update(name="step", unit="examples", every=200_000, factor=0.7, floor=1e-5)
    config.bn.decay = True
    config.eval.update(every=3000, votes=12)
    return config
