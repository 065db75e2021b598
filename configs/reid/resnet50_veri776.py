"""Fine-tunes an ImageNet ResNet-50 on VeRi-776 with the proxy-NCA loss.

    python -m tftrain.train --config=reid/resnet50_veri776 --config.data.root=VeRi --workdir=DIR

The loss is that of Movshovitz-Attias et al. (2017). The settings are our choice and follow no
published run. They have not been run on VeRi-776, so there is no figure to compare.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("reid")
    config.model.update(depth=50, last_stride=1, dropout=0.5, bn_neck=True)
    config.init.weights = "hf://timm/resnet50.a1_in1k"
    config.data.update(crop=(224, 224), rotate=10, shift=0.05, erase=0.5)
    config.train.update(epochs=60, batch_size=256, tower_size=32, losses=("proxy_nca",))
    config.optimizer.update(name="sgd", lr=0.1, weight_decay=5e-4)
    config.optimizer.lr_multipliers = ("backbone/=0.1",)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.eval.batch_size = 128
    return config
