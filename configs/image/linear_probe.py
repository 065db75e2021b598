"""Linear probes on each stage of a frozen ImageNet ResNet-18, at any image size.

    python -m tftrain.train --config=image/linear_probe --config.data.root=DIR --workdir=runs/probe

Set the size with data.crop. The ImageNet protocol of Goyal et al. (2019) also takes model.depth=50
with its weights, data.resize=256, data.min_area=0.08, train.batch_size=256 and train.steps=140000.
Their figures were not reproduced; docs/benchmarks.md has ours on Fashion-MNIST.

What still differs then from facebookresearch/fair_self_supervision_benchmark:
- It adds lighting noise and colour jitter. data.color_jitter gives the second.
- It decays the heads' biases too, as optimizer.decay_norm_and_bias=true does.
- It has a seventh probe, after the stem's max pooling.
"""

from ml_collections import ConfigDict

import tftrain


def get_config() -> ConfigDict:
    config = tftrain.default_config("image")
    config.model.probes = ("stem", "stage1", "stage2", "stage3", "stage4", "pool")
    config.init.weights = "hf://timm/resnet18.a1_in1k"
    config.data.update(synthetic=True, crop=224)
    config.train.update(epochs=3, batch_size=64, tower_size=32)
    config.optimizer.update(name="sgd", lr=0.01, nesterov=True, weight_decay=1e-4)
    config.schedule.update(name="boundaries", unit="fraction", boundaries=(2 / 7, 4 / 7, 6 / 7))
    config.eval.every = 5000
    return config
