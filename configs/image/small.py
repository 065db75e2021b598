"""A five-layer CNN on 28 x 28 images, sized for two CPU cores.

    python -m tftrain.train --config=image/small --config.data.root=DIR --workdir=runs/small

Without data.root it trains on generated shapes. docs/benchmarks.md has its score on Fashion-MNIST.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("image")
    config.model.update(name="small_cnn", width=16, dropout=0.2)
    config.data.update(synthetic=True, crop=28)
    config.train.update(epochs=7, batch_size=128, tower_size=32, deterministic=True)
    config.train.update(label_smoothing=0.05, clip_norm=5.0)
    config.optimizer.update(name="sgd", lr=0.1, nesterov=True, weight_decay=5e-4)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.1)
    config.checkpoint.every = 500
    config.eval.update(every=1500, batch_size=250)
    config.log.every = 50
    return config
