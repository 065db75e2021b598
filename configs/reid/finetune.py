"""Fine-tunes an ImageNet ResNet-18 on people or vehicles, on two CPU cores.

    python -m tftrain.train --config=reid/finetune --config.data.root=DIR --workdir=runs/finetune

It takes about half an hour for 13,000 images. For vehicles, set data.crop=96,96. In a short run
the softmax loss alone learns much more than with the triplet loss, whose batches have few
identities. torchvision's first ImageNet weights are a far better start here than the later ones
that classify better. docs/benchmarks.md has its scores on Market-1501.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("reid")
    config.model.update(depth=18, embedding=0, bn_neck=True, stripes=4)
    config.init.update(weights="hf://timm/resnet18.tv_in1k", rescale=True)
    config.data.update(crop=(128, 64), shift=0.05, erase=0.25)
    config.train.update(epochs=8, batch_size=32, tower_size=32, label_smoothing=0.1)
    config.train.losses = ("softmax",)
    config.optimizer.update(name="adamw", lr=0.0006, weight_decay=0.05)
    config.optimizer.lr_multipliers = ("head/=5",)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.1)
    config.checkpoint.every = 500
    config.eval.update(every=5000, batch_size=64, flip=True)
    config.log.every = 100
    return config
