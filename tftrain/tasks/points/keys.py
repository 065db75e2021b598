"""The config keys of the `points` task, and the rules that span them."""

from tftrain.config.key import Key
from tftrain.config.shared_keys import CACHE_KEY, CLASS_KEYS, SHARED_KEYS
from tftrain.config.task_spec import TaskSpec

_KEYS = (
    Key(
        "model.name",
        "pointnet2",
        "The network.",
        choices=("pointnet", "pointnet2", "pointnet2_small"),
    ),
    Key(
        "data.points",
        1024,
        "Points per cloud, drawn or repeated to this number.",
        minimum=8,
        maximum=2**16,
    ),
    Key(
        "data.up_axis",
        "auto",
        "The vertical; auto is z in .off files and y in the rest.",
        choices=("auto", "x", "y", "z"),
    ),
    Key("data.rotate", 180.0, "Turn about it by up to this many degrees.", maximum=180),
    Key("data.zoom", 0.2, "Scale by up to this much.", maximum=0.9),
    Key("data.shift", 0.1, "Shift along each axis by up to this share of the radius.", maximum=1),
    Key(
        "data.jitter",
        0.01,
        "The deviation of each point's noise, which is clipped at five.",
        maximum=1,
    ),
    CACHE_KEY,
)


SPEC = TaskSpec(
    keys=(*SHARED_KEYS, *CLASS_KEYS, *_KEYS),
)
