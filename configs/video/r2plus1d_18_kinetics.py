"""R(2+1)D-18 on Kinetics-400, from scratch, for 8 GPUs.

    python -m tftrain.train --config=video/r2plus1d_18_kinetics --workdir=DIR \\
        --config.data.root=KINETICS

Published top-1 of torchvision: 57.5 per clip and 67.5 per video. Not reproduced. The settings are
those of the command for 8 GPUs in its references/video_classification.

What differs from the source:
- The published weights took 64 GPUs, with a batch of 1,536 and a rate of 0.64.
- It shares batch-norm statistics among all GPUs. Here each tower of 16 clips has its own, so that
  the run is the same on any number of devices. On 8 GPUs, bn.sync=true shares them.
- It resamples each video to 15 frames a second. A stride of 2 does that for a video of 30.
- Its epoch is five clips of each video. Here it is 1,200,000 clips, whatever your copy holds.
- Its warm-up starts at a thousandth of the rate, and not near 0.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.depth = 18
    config.data.update(frames=16, stride=2, resize=(128, 171), crop=112)
    config.train.update(epochs=45, epoch_size=1_200_000, batch_size=128, tower_size=16)
    config.optimizer.update(name="sgd", lr=0.08, weight_decay=1e-4, decay_norm_and_bias=True)
    config.schedule.update(name="boundaries", unit="epochs", warmup=10, boundaries=(20, 30, 40))
    config.checkpoint.every = 2000
    config.eval.update(every=20_000, clips=5)
    return config
