"""The config keys of the `points` task."""

from tftrain.config.key import Key
from tftrain.config.shared_keys import CACHE_KEY, CLASS_KEYS, LAYOUT_KEYS, SHARED_KEYS
from tftrain.config.task_spec import TaskSpec

_KEYS = (
    Key(
        "model.name",
        "pointnet2",
        "The network is PointNet, PointNet++, a smaller PointNet++ for two CPU cores, or your own "
        "from a function.",
        choices=("pointnet", "pointnet2", "pointnet2_small"),
        takes_function=True,
    ),
    Key(
        "data.points",
        1024,
        "Each cloud is resampled to this many points, with repeats if it has fewer.",
        minimum=8,
        maximum=2**16,
    ),
    Key(
        "data.sampling",
        "random",
        "A cloud's points are either drawn at random, or are the first in its file. The first suit "
        "only files whose every beginning covers the whole shape, as those of ModelNet do.",
        choices=("random", "first"),
    ),
    Key(
        "data.up_axis",
        "auto",
        "This axis is the vertical, about which data.rotate rotates a cloud. With auto it is z in "
        ".off files and y in all others.",
        choices=("auto", "x", "y", "z"),
    ),
    Key(
        "data.rotate",
        180.0,
        "Each training cloud is rotated about data.up_axis by up to this many degrees.",
        maximum=180,
    ),
    Key(
        "data.tilt",
        0.0,
        "Each training cloud is also rotated about x, y and z by Gaussian angles with this "
        "standard deviation, in degrees. The angles are clipped at three deviations.",
        maximum=60,
    ),
    Key(
        "data.zoom",
        0.2,
        "Each training cloud is scaled up or down by up to this fraction.",
        maximum=0.9,
    ),
    Key(
        "data.shift",
        0.1,
        "Each training cloud is shifted along each axis by up to this fraction of its radius.",
        maximum=1,
    ),
    Key(
        "data.jitter",
        0.01,
        "Each point of a training cloud gets Gaussian noise with this standard deviation, as a "
        "fraction of the cloud's radius. The noise is clipped at five deviations.",
        maximum=1,
    ),
    Key(
        "eval.votes",
        1,
        "Each evaluated cloud is classified in this many evenly spaced rotations about "
        "data.up_axis, and the logits are averaged.",
        minimum=1,
        maximum=1000,
        free_on_resume=True,
    ),
    CACHE_KEY,
)

SPEC = TaskSpec(
    headline="top1",
    training_score="metric/accuracy",
    keys=(*SHARED_KEYS, *CLASS_KEYS, *LAYOUT_KEYS, *_KEYS),
)
