"""R(2+1)D-18 with an ROI head on LIRIS, from a table of its actions, with one label per box.

    python -m tftrain.train --config=action/liris --config.data.root=LIRIS \\
        --config.init.weights=r2plus1d_18.pth --workdir=runs/liris

It follows no published recipe, and has never been trained on LIRIS: its settings are a starting
point, with no figure to compare with.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("action")
    config.model.update(grid=10, dropout=0.3)
    config.data.update(frames=16, resize=(160, 200), crop=(144, 180), max_boxes=4, color_jitter=0.2)
    config.train.update(epochs=30, batch_size=32, tower_size=4, clip_norm=10.0)
    config.optimizer.update(
        name="sgd", lr=0.01, weight_decay=1e-4, lr_multipliers=("backbone/=0.1",)
    )
    config.schedule.update(name="cosine", unit="epochs", warmup=1.0)
    config.eval.every = 500
    return config
