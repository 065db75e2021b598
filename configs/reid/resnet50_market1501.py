"""Fine-tunes an ImageNet ResNet-50 on Market-1501 with the softmax and triplet losses.

    python -m tftrain.train --config=reid/resnet50_market1501 --workdir=DIR \\
        --config.data.root=Market-1501

Published by Luo et al. (2019): rank-1 94.1 and mAP 85.7, without their centre loss and re-ranking.
Not reproduced. The settings are those of softmax_triplet.yml in michuanhaohao/reid-strong-baseline.
Its batch is one tower, so it trains on one GPU.

What differs from the source:
- It starts from torchvision's first ImageNet weights. init.weights can name that file. timm's are
  rescaled to the size of new ones, or they would hardly move at this rate.
- Its ResNet has no ReLU after the stem.
- It shifts an image by up to 10 pixels and fills in black. Here the shift is up to 13 pixels down
  and 6 across, and the edge is repeated.
- It erases with one colour. Here the rectangle is filled with noise.
- Its epoch goes through the images. Here each step draws its identities anew, all equally likely.
- Its warm-up starts at a hundredth of the rate, and not near 0.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("reid")
    config.model.update(depth=50, last_stride=1, embedding=0, bn_neck=True)
    config.init.update(weights="hf://timm/resnet50.a1_in1k", rescale=True)
    config.data.update(crop=(256, 128), shift=0.05, erase=0.5, images_per_identity=4)
    config.train.update(epochs=120, batch_size=64, tower_size=64, label_smoothing=0.1)
    config.train.losses = ("softmax", "triplet")
    config.optimizer.update(name="adam", lr=3.5e-4, epsilon=1e-8)
    config.optimizer.update(weight_decay=5e-4, decay_norm_and_bias=True)
    config.schedule.update(name="boundaries", unit="epochs", warmup=10, boundaries=(40, 70))
    config.eval.batch_size = 128
    return config
