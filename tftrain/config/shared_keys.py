"""The keys that several built-in tasks have, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.errors import InputError, abbreviate

SHARED_KEYS = (
    Key(
        "model.width",
        64,
        "Scales the width of all layers; 64 is the published network.",
        minimum=1,
        maximum=1024,
    ),
    Key(
        "data.synthetic",
        False,
        "Generate a small data set if `data.root` is empty.",
        free_on_resume=True,
    ),
    Key(
        "data.hold_out",
        0.0,
        "Evaluate on this share of the training split instead. Data with no "
        "evaluation split holds out 0.2.",
        maximum=0.99,
    ),
    Key("data.split_seed", 0, "The seed of that split, and of VehicleID's galleries."),
)


CLASS_KEYS = (
    Key("model.dropout", 0.0, "The dropout rate before the head or embedding.", maximum=0.99),
    Key(
        "train.label_smoothing", 0.0, "The share of each label spread over all classes.", maximum=1
    ),
    Key(
        "data.classes",
        "",
        "A file of class names, one per line, that fixes their order; for AVA, the label map.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
)


PIXEL_KEYS = (
    Key("model.norm", "batch", "The normalisation layer.", choices=("batch", "group")),
    Key(
        "data.resize",
        (),
        "The short side, or the height and width, before the crop; empty is `data.crop`.",
        kind=int,
        minimum=1,
        maximum=4096,
    ),
    Key(
        "data.crop",
        (112,),
        "The model's input: a side, or a height and width.",
        minimum=1,
        maximum=4096,
    ),
    Key("data.flip", True, "Mirror half of the training examples."),
    Key(
        "data.color_jitter",
        0.0,
        "Scale brightness, contrast and saturation by up to this much.",
        maximum=1,
    ),
)


IMAGE_MODEL_KEYS = (
    Key("model.name", "resnet", "The backbone.", choices=("resnet", "small_cnn")),
    Key("model.depth", 18, "A ResNet's depth.", choices=(10, 18, 34, 50, 101, 152)),
    Key(
        "data.min_area",
        1.0,
        "Below 1, train on windows of at least this share of the image, resized to the crop.",
        minimum=0.001,
        maximum=1,
    ),
    Key("data.rotate", 0.0, "Turn by up to this many degrees.", maximum=180),
    Key("data.shear", 0.0, "Shear by up to this many degrees.", maximum=60),
    Key("data.zoom", 0.0, "Scale each axis by up to this much.", maximum=0.9),
    Key("data.shift", 0.0, "Shift by up to this share of the crop.", maximum=1),
    Key("data.erase", 0.0, "The chance that a random rectangle is erased.", maximum=1),
)


CROPS_KEY = Key(
    "eval.crops",
    1,
    "Crops per image or clip: the centre, three along the long side, or "
    "the centre and corners and their mirrors.",
    choices=(1, 3, 10),
    free_on_resume=True,
)


CACHE_KEY = Key(
    "data.cache_gb",
    0.0,
    "Disk space for decoded frames or sampled meshes; 0 is no cache.",
    per_host=True,
    free_on_resume=True,
)


CLIP_KEYS = (
    Key("model.name", "r2plus1d", "The network.", choices=("r2plus1d", "r3d", "mc3")),
    Key(
        "model.depth",
        18,
        "Its depth; from 50 on, with bottleneck blocks.",
        choices=(10, 16, 18, 26, 34, 50, 101, 152),
    ),
    Key(
        "model.form",
        "torchvision",
        "Whose R(2+1)D widths and batch-norm epsilon to use.",
        choices=("torchvision", "caffe2"),
    ),
    Key(
        "model.motion_gain",
        0.0,
        "Add this multiple of each frame's difference from the clip's mean frame to the input.",
    ),
    Key("model.stem_pool", False, "Max-pool after the stem, as 2D ResNets do."),
    Key("model.srtg", False, "Put an SRTG unit after each block."),
    Key("model.srtg_gate", False, "Apply it only to clips that are cycle-consistent."),
    Key("data.frames", 16, "Frames per clip.", minimum=1, maximum=4096),
    Key(
        "data.stride",
        (1,),
        "The distance between a clip's frames, or a list to draw from.",
        minimum=1,
    ),
    Key(
        "data.scale_jitter",
        1.0,
        "Enlarge `data.resize` by a random factor from 1 to this.",
        minimum=1,
        maximum=8,
    ),
    CACHE_KEY,
)


def check_geometry(config: ConfigDict) -> None:
    data = config.data
    if len(data.crop) not in (1, 2) or len(data.resize) > 2:
        raise InputError("data.crop and data.resize each take one side, or a height and a width.")
    size = data.resize or data.crop
    if size[0] < data.crop[0] or size[-1] < data.crop[-1]:
        raise InputError(
            f"data.crop ({abbreviate(data.crop)}) does not fit in data.resize "
            f"({abbreviate(size)}). "
            "Raise data.resize or lower data.crop."
        )


def check_clips(config: ConfigDict) -> None:
    if not config.data.stride:
        raise InputError("data.stride is empty. Give one stride, or several to draw from.")
    if config.model.srtg_gate and not config.model.srtg:
        raise InputError("model.srtg_gate needs model.srtg=true.")


def check_image_model(config: ConfigDict) -> None:
    """Refuses a crop that the backbone would shrink to nothing."""
    if config.model.name == "small_cnn" and min(config.data.crop) < 8:
        raise InputError("small_cnn halves its input three times. Set data.crop to 8 or more.")
