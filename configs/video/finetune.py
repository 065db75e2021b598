"""Fine-tunes an inflated ImageNet ResNet-18 on a small set of videos. Two CPU cores will do.

    python -m tftrain.train --config=video/finetune --config.data.root=DIR --workdir=runs/finetune

No figure is published for it.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(name="mc3", depth=18, stem_pool=True, dropout=0.3, motion_gain=3.0)
    config.init.weights = "hf://timm/resnet18.a1_in1k"
    config.data.update(frames=4, stride=3, resize=(72, 72), scale_jitter=1.25, crop=64)
    config.data.update(color_jitter=0.3, cache_gb=4.0)
    config.train.update(epochs=8, batch_size=16, tower_size=16, clip_norm=5.0)
    config.optimizer.update(name="adamw", lr=0.002, weight_decay=0.01)
    config.optimizer.lr_multipliers = ("backbone/=0.2", "head/=1")
    config.schedule.update(name="cosine", unit="fraction", warmup=0.1)
    config.eval.update(every=500, clips=4, crops=3)
    config.log.every = 10
    return config
