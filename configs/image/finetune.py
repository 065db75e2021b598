"""Fine-tunes all of an ImageNet ResNet-18, for images that are unlike a probe's photographs.

    python -m tftrain.train --config=image/finetune --config.data.root=DIR --workdir=runs/finetune

Two CPU cores will do for a few thousand images. The rate suits timm's weights, which are unusually
large, so lower it for others. No figure is published for it; docs/benchmarks.md has ours.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("image")
    config.model.stochastic_depth = 0.1
    config.init.weights = "hf://timm/resnet18.a1_in1k"
    config.data.update(resize=128, crop=112, min_area=0.5, rand_augment=1)
    config.train.update(epochs=6, batch_size=32, tower_size=32, label_smoothing=0.1)
    config.optimizer.update(name="adamw", lr=0.003, weight_decay=0.05, layer_decay=0.75)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.1)
    config.eval.batch_size = 64
    return config
