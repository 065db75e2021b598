"""Fine-tunes R(2+1)D-34, with Caffe2 weights from Kinetics, on UCF101, for 8 GPUs.

    python -m tftrain.train --config=video/r2plus1d_34_ucf101 --workdir=DIR \\
        --config.data.root=UCF101 --config.init.weights=r2.5d_d34_l32.pkl

Published top-1 on split 1, in starsdeep/R2Plus1D-MXNet: 92.6 per clip. Not reproduced. The settings
are those of the command in its README.

What differs from the source:
- It scales pixels by each batch's own mean and deviation, and feeds them as BGR. Here they are RGB,
  scaled by Kinetics' constants.
- The new head starts from a normal distribution of deviation 0.01, and not from Xavier's.
- It scores one clip of each video, as eval.clips=1 does. Here `clip_top1` is over ten.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(depth=34, form="caffe2")
    config.data.update(frames=32, stride=1, resize=(128, 171), crop=112)
    config.train.update(epochs=80, batch_size=32, tower_size=4)
    config.optimizer.update(name="sgd", lr=1e-4, lr_in_velocity=True)
    # MXNet decays batch norm's scales along with the kernels.
    config.optimizer.update(weight_decay=5e-3, decay_norm_and_bias=True)
    config.optimizer.no_decay = ("*/beta", "head/bias")
    config.schedule.name = "constant"
    config.eval.update(every=3000, clips=10)
    return config
