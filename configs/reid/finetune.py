"""Fine-tunes an ImageNet ResNet-18 on people or vehicles, on two CPU cores.

    python -m tftrain.train --config=reid/finetune --config.data.root=DIR --workdir=runs/finetune

It takes about 35 minutes for 13,000 images. For vehicles, set data.crop=96,96. In a short run
the softmax loss alone learns much more than with the triplet loss, whose batches have few
identities. docs/benchmarks.md has its scores on Market-1501.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("reid")
    config.model.update(depth=18, last_stride=1, embedding=0, bn_neck=True)
    config.init.weights = "hf://timm/resnet18.a1_in1k"
    config.data.update(crop=(128, 64), shift=0.05, erase=0.25)
    config.train.update(epochs=7, batch_size=64, tower_size=64, label_smoothing=0.1)
    config.train.losses = ("softmax",)
    config.optimizer.update(name="adamw", lr=0.003, weight_decay=0.05)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.1)
    config.checkpoint.every = 250
    config.eval.update(every=5000, batch_size=64)
    config.log.every = 50
    return config
