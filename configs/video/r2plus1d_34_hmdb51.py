"""Fine-tunes R(2+1)D-34, with Caffe2 weights from Kinetics, on HMDB51, for 8 GPUs.

    python -m tftrain.train --config=video/r2plus1d_34_hmdb51 --workdir=DIR \\
        --config.data.root=HMDB51 --config.init.weights=r2.5d_d34_l32.pkl

Published top-1 on split 1, in the tutorial of facebookresearch/VMZ: 66.1 per clip. Not reproduced.
The settings are those of its finetune_hmdb51.sh, whose rate of 2e-4 is for each of 8 GPUs.

What differs from the source:
- The new head starts from a normal distribution of deviation 0.01, and not from Xavier's.
- `clip_top1` is over ten evenly spaced clips of each video. The tutorial does not say which clips
  its figure is of.
- Frames are resized to 128 x 171, as in the trainer that the script was written for. Later ones
  keep the aspect ratio and draw the short side from 128 to 160, as data.resize=128 with
  data.scale_jitter=1.25 does.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(depth=34, form="caffe2")
    config.data.update(frames=32, stride=1, resize=(128, 171), crop=112)
    config.train.update(epochs=8, epoch_size=40_000, batch_size=32, tower_size=4)
    config.optimizer.update(name="sgd", lr=1.6e-3, nesterov=True, lr_in_velocity=True)
    # Caffe2 decays batch norm's scales along with the kernels.
    config.optimizer.update(weight_decay=5e-3, decay_norm_and_bias=True)
    config.optimizer.no_decay = ("*/beta", "head/bias")
    config.schedule.update(name="step", unit="epochs", every=2)
    config.eval.update(every=1250, clips=10)
    return config
