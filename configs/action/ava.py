"""R(2+1)D-18 with an ROI head on AVA, fine-tuned from Kinetics weights that you supply.

    python -m tftrain.train --config=action/ava --config.data.root=AVA \\
        --config.init.weights=r2plus1d_18.pth --workdir=runs/ava

Add --config.eval.boxes=FILE.csv to score a detector's boxes, as published figures do. It has never
been trained on AVA: its settings are a starting point, with no figure to compare with.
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
