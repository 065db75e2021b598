"""Fine-tunes R(2+1)D-34, with Caffe2 weights from Kinetics, on HMDB51.

    python -m tftrain.train --config=video/r2plus1d_34_hmdb51 --workdir=DIR \\
        --config.data.root=HMDB51 --config.init.weights=r2.5d_d34_l32.pkl

Published top-1 on split 1, in the tutorial of facebookresearch/VMZ: 66.1 per clip. Not reproduced.
The settings are that tutorial's; the faster head is our choice.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(depth=34, form="caffe2")
    config.data.update(frames=32, stride=1, resize=(128, 171), crop=112)
    config.train.update(epochs=8, epoch_size=40_000, batch_size=32, tower_size=4)
    config.optimizer.update(name="sgd", lr=2e-4, weight_decay=5e-3)
    config.optimizer.lr_multipliers = ("backbone/=1", "head/=10")
    config.schedule.update(name="step", unit="epochs", every=2)
    config.eval.update(every=1250, clips=10)
    return config
