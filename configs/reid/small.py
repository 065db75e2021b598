"""A five-layer CNN on 28 x 28 images, sized for two CPU cores.

    python -m tftrain.train --config=reid/small --config.data.root=DIR --workdir=runs/small

Without data.root it trains on generated figures. docs/benchmarks.md has its scores on Omniglot.
For photographs, raise data.crop, and set data.turns=1 and data.flip=true.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("reid")
    config.model.update(name="small_cnn", width=16, dropout=0.1)
    config.data.update(synthetic=True, crop=(28, 28), flip=False, images_per_identity=2, turns=4)
    config.data.update(rotate=15, shear=12, zoom=0.2, shift=0.1)
    config.train.update(steps=1000, batch_size=128, tower_size=32, deterministic=True)
    config.train.update(losses=("proxy_nca", "triplet"), margin=0, clip_norm=5.0)
    config.optimizer.update(name="adamw", lr=0.004, weight_decay=0.05)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.checkpoint.every = 500
    config.eval.update(every=500, batch_size=256)
    config.log.every = 50
    return config
