"""Adds SRTG units to an R3D-50 that starts from an inflated ImageNet ResNet-50.

    python -m tftrain.train --config=video/srtg_r3d_50 --workdir=DIR --config.data.root=KINETICS

The batch, the side, the rate and the optimizer are those of an example for HACS in the code of
Stergiou and Poppe (2020), and as there the gate is off. The copy of that code which we read gives
no figure for this network, only a mean gain of 2.73 points on HACS. Not reproduced.

What differs from the source:
- It trains from scratch. Here the backbone is pretrained, and learns at a tenth of the rate and its
  SRTG units at half.
- It runs both multigrid cycles in every epoch, and lowers the rate in steps. Here the shape is
  fixed, and the rate follows a cosine after a warm-up.
- It also blurs, rotates and warps clips, and adds noise. Here only their colours change.
- The length, the strides, the dropout, the clipping and the 30 views of evaluation are our choice.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(name="r3d", depth=50, stem_pool=True, srtg=True, dropout=0.5)
    config.init.weights = "hf://timm/resnet50.a1_in1k"
    config.data.update(frames=16, stride=(2, 3, 4), resize=256, scale_jitter=1.25, crop=224)
    config.data.color_jitter = 0.2
    config.train.update(epochs=120, batch_size=32, tower_size=4, clip_norm=40.0)
    config.optimizer.update(name="sgd", lr=0.1, nesterov=True, weight_decay=1e-4)
    config.optimizer.lr_multipliers = ("*/recurrent/=0.5", "backbone/=0.1", "head/=1")
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.checkpoint.every = 2000
    config.eval.update(every=20_000, stride=3, clips=10, crops=3)
    return config
