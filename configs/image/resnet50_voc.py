"""Fine-tunes an ImageNet ResNet-50 on the 20 labels of PASCAL VOC.

    python -m tftrain.train --config=image/resnet50_voc --config.data.root=VOCdevkit --workdir=DIR

The settings are our choice and follow no published run. They have not been run on VOC, so there is
no figure to compare. `map` is not interpolated, unlike the 11-point mean of VOC 2007's own scorer.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("image")
    config.model.depth = 50
    config.init.weights = "hf://timm/resnet50.a1_in1k"
    config.data.update(multi_label=True, resize=256, crop=224, min_area=0.3)
    config.train.update(epochs=30, batch_size=64, tower_size=16)
    config.optimizer.update(name="adamw", lr=1e-3, weight_decay=0.01)
    config.optimizer.lr_multipliers = ("backbone/=0.1", "head/=1")
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.eval.update(every=500, crops=10)
    return config
