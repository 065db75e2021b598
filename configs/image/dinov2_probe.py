"""A linear probe on frozen DINOv2 features, the quickest way to a good classifier of photographs.

    python -m tftrain.train --config=image/dinov2_probe --config.data.root=DIR --workdir=runs/probe

Each image goes through the backbone once, so two CPU cores will do. With more than about 20,000
images, set train.epochs=10. docs/benchmarks.md has its score on Caltech-101, beside the published
one of Oquab et al. (2023).
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("image")
    config.model.update(name="dinov2", dropout=0.5)
    config.init.weights = "hf://facebook/dinov2-small"
    config.data.update(resize=256, crop=224, interpolation="bicubic", views=1)
    config.train.update(steps=1000, batch_size=128, tower_size=32, trainable=("head",))
    config.optimizer.update(name="adamw", lr=0.001, weight_decay=0.1)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.checkpoint.every = 5000
    config.eval.update(every=5000, batch_size=32)
    config.log.every = 50
    return config
