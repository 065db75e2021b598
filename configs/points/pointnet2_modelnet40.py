"""Single-scale PointNet++ on ModelNet40, with the settings of Qi et al. (2017).

    python -m tftrain.train --config=points/pointnet2_modelnet40 --config.data.root=DIR \\
        --workdir=runs/modelnet

Published: top-1 0.907. That has not been reproduced.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("points")
    config.model.dropout = 0.5
    config.data.cache_gb = 2.0
    config.train.update(epochs=251, batch_size=16, tower_size=16)
    config.optimizer.update(name="adam", lr=0.001)
    config.schedule.update(name="step", unit="examples", every=200_000, factor=0.7, floor=1e-5)
    config.bn.decay = True
    config.eval.every = 3000
    return config
