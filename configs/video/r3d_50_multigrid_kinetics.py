"""R3D-50 on Kinetics-400 with both multigrid cycles, from scratch, for 8 GPUs.

    python -m tftrain.train --config=video/r3d_50_multigrid_kinetics --workdir=DIR \\
        --config.data.root=KINETICS

The settings are those of Wu et al. (2020), from SLOWFAST_8x8_R50_stepwise_multigrid.yaml in
facebookresearch/SlowFast. Their published top-1 is 76.6 per video. Not reproduced.

What differs from the source:
- Its network is SlowFast-50, so its figure is not one for this recipe. R3D-50 gets the 8 frames of
  the slow pathway, and not the 32 of the fast one.
- It evaluates on frames with a short side of 224, which three crops cover. Here that side is 256.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(name="r3d", depth=50, stem_pool=True, dropout=0.5, zero_init_residual=True)
    config.data.update(frames=8, stride=8, resize=256, scale_jitter=1.25, crop=224)
    config.train.update(epochs=239, batch_size=64, tower_size=8)
    config.optimizer.update(name="sgd", lr=0.1, nesterov=True, weight_decay=1e-4)
    config.schedule.update(name="boundaries", unit="epochs", warmup=34, boundaries=(94, 154, 196))
    config.schedule.warmup_start = 0.01
    config.multigrid.update(long_cycle=True, short_cycle=True, zoom=True)
    config.checkpoint.every = 2000
    config.eval.update(every=20_000, clips=10, crops=3)
    return config
