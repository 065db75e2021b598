"""ResNet-50 on ImageNet, from scratch, for 8 GPUs.

    python -m tftrain.train --config=image/resnet50_imagenet --workdir=DIR \\
        --config.data.root=IMAGENET

Published top-1 of torchvision's first weights: 76.1. Not reproduced. The settings are the defaults
of its references/classification.

What differs from the source:
- It draws a random resized crop again if that does not fit in the image. Here it is shrunk to fit.
- It resizes with Pillow's bilinear filter. Here an image is halved by area while it can be, and
  then interpolated.
- The head starts from a normal distribution of deviation 0.01, and not from PyTorch's uniform one.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("image")
    config.model.depth = 50
    config.data.update(resize=256, crop=224, min_area=0.08)
    config.train.update(epochs=90, batch_size=256, tower_size=32)
    config.optimizer.update(name="sgd", lr=0.1, weight_decay=1e-4, decay_norm_and_bias=True)
    config.schedule.update(name="step", unit="epochs", every=30)
    config.checkpoint.every = 2500
    config.eval.update(every=5000, batch_size=128)
    return config
