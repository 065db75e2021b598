"""Fine-tunes an ImageNet ResNet-50 on Market-1501 with the softmax and triplet losses.

    python -m tftrain.train --config=reid/resnet50_market1501 --workdir=DIR \\
        --config.data.root=Market-1501

It has not been run on Market-1501, so there is no figure to compare.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("reid")
    config.model.depth = 50
    config.init.weights = "hf://timm/resnet50.a1_in1k"
    config.data.update(crop=(256, 128), shift=0.05, erase=0.5, images_per_identity=4)
    config.train.update(epochs=120, batch_size=128, tower_size=64, label_smoothing=0.1)
    config.train.losses = ("softmax", "triplet")
    config.optimizer.update(name="adam", lr=3.5e-4, weight_decay=5e-4)
    config.schedule.update(name="boundaries", unit="epochs", warmup=10, boundaries=(40, 70))
    config.eval.batch_size = 128
    return config
