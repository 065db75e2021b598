"""R(2+1)D-18 with an ROI head on AVA, fine-tuned from Kinetics weights that you supply.

    python -m tftrain.train --config=action/ava --config.data.root=AVA \\
        --config.init.weights=r2plus1d_18.pth --workdir=runs/ava

Add --config.eval.boxes=FILE.csv to score a detector's boxes, as published figures do. It has never
been trained on AVA: its settings are a starting point, with no figure to compare with.

It follows no published recipe. SLOW_8x8_R50_SHORT of github.com/facebookresearch/SlowFast, for one,
differs in these ways:

- It has a ResNet-50 on crops of 224 pixels a side.
- It trains on a detector's boxes as well as the true ones. We train on the true ones alone.
- It trains for 20 epochs, at a rate of 0.1 that drops in steps.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("action")
    config.model.update(grid=7, dropout=0.3)
    config.data.update(frames=16, stride=2, resize=(160, 240), crop=(144, 216), scale_jitter=1.2)
    config.data.update(multi_label=True, max_boxes=8, color_jitter=0.2)
    config.train.update(epochs=12, batch_size=64, tower_size=8, clip_norm=10.0)
    config.optimizer.update(name="sgd", lr=0.01, weight_decay=1e-5)
    config.schedule.update(name="cosine", unit="epochs", warmup=1.0)
    config.eval.every = 6000
    return config
