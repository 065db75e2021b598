"""The keys of each built-in task. They live apart from the tasks, which import TensorFlow."""

from tftrain.config.key import Key

# fmt: off
_NORM = Key("model.norm", "batch", "The normalisation layer.", choices=("batch", "group"))
_DROPOUT = Key("model.dropout", 0.0, "The dropout rate before the last layer.", most=0.99)
_SMOOTHING = Key("train.label_smoothing", 0.0, "The share of each label spread over all classes.",
                 most=1)
_FLIP = Key("data.flip", True, "Mirror half of the training examples.")
_SYNTHETIC = Key("data.synthetic", False, "Generate a small data set if `data.root` is empty.",
                 harmless=True)

_VIDEO = (
    Key("model.name", "r2plus1d", "The network.", choices=("r2plus1d",)),
    Key("model.depth", 18, "Its depth.", choices=(10, 16, 18, 26, 34)),
    Key("model.width", 64, "Channels of the first stage; each later stage doubles them.", least=1),
    _NORM,
    _DROPOUT,
    _SMOOTHING,
    Key("data.frames", 16, "Frames per clip.", least=1),
    Key("data.stride", (1,), "The distance between a clip's frames, or a list to draw from.",
        least=1),
    Key("data.resize", (128,), "The frames' short side, or their height and width, before the "
        "crop.", least=1, most=4096),
    Key("data.crop", 112, "The side of the square crop: random in training, else central.",
        least=1),
    _FLIP,
    _SYNTHETIC,
)
# fmt: on

TASK_KEYS = {"video": _VIDEO}
