"""A temporal head on frozen DINOv2 features of six frames. Two CPU cores will do.

    python -m tftrain.train --config=video/probe --config.data.root=DIR --workdir=runs/probe

The backbone sees two views of each video, once. The frames span 21 of the video's, so for slower
actions raise data.stride. No figure is published for it; docs/benchmarks.md has ours.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("video")
    config.model.name = "dinov2"
    config.init.weights = "hf://facebook/dinov2-small"
    config.data.update(frames=6, stride=4, resize=(168, 168), crop=168, views=2)
    config.train.update(steps=600, batch_size=64, tower_size=64, trainable=("head",))
    config.optimizer.update(name="sgd", lr=0.5, weight_decay=2e-3)
    config.schedule.update(name="cosine", unit="fraction", warmup=0.05)
    config.eval.update(clips=2, batch_size=8)
    config.log.every = 50
    return config
