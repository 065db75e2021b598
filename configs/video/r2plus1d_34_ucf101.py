"""Fine-tunes R(2+1)D-34, with Caffe2 weights from Kinetics, on UCF101.

    python -m tftrain.train --config=video/r2plus1d_34_ucf101 --workdir=DIR \\
        --config.data.root=UCF101 --config.init.weights=r2.5d_d34_l32.pkl

Published top-1: 92.6 per clip. Not reproduced. The published rate, decay, batch and length are
kept; the faster head and the two drops are our choice.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.update(depth=34, form="caffe2")
    config.data.update(frames=32, stride=1, resize=(128, 171), crop=112)
    config.train.update(epochs=80, batch_size=32, tower_size=4)
    config.optimizer.update(name="sgd", lr=1e-4, weight_decay=5e-3, lr_in_velocity=True)
    config.optimizer.lr_multipliers = ("backbone/=1", "head/=10")
    config.schedule.update(name="boundaries", unit="fraction", boundaries=(0.5, 0.75))
    config.eval.update(every=3000, clips=10)
    return config
