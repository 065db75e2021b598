"""The keys that several built-in tasks have, and the rules that span them."""

from ml_collections import ConfigDict

from tftrain.config.key import Key
from tftrain.config.transformer_keys import IMAGE_TRANSFORMERS, TRANSFORMER_KEYS
from tftrain.errors import InputError, abbreviate
from tftrain.references import is_reference

# Of every built-in task.
SHARED_KEYS = (
    Key(
        "model.width",
        64,
        "The width to which all layers are scaled. 64 is the published network.",
        minimum=1,
        maximum=1024,
    ),
    Key(
        "data.synthetic",
        False,
        "Whether a small data set is generated if `data.root` is empty.",
        free_on_resume=True,
    ),
    Key(
        "data.hold_out",
        0.0,
        "The share of the training split that is held out for evaluation, in place of the "
        "evaluation split. With 0, data that has no evaluation split holds out 0.2.",
        maximum=0.99,
    ),
    Key(
        "data.split_seed",
        0,
        "The seed that picks the held-out examples, and VehicleID's galleries.",
    ),
)


# Of the tasks that classify.
CLASS_KEYS = (
    Key("model.dropout", 0.0, "The dropout rate before the head or embedding.", maximum=0.99),
    Key(
        "train.label_smoothing",
        0.0,
        "The share of each label that is spread over all classes.",
        maximum=1,
    ),
    Key(
        "data.classes",
        "",
        "A file of class names, one per line, that fixes their order. For AVA it is the label map.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
)


# Of the tasks whose examples are labelled files. They settle what a reader would have to guess.
LAYOUT_KEYS = (
    Key(
        "data.layout",
        "auto",
        "The layout in which `data.root` is read, such as `folders`, `lists` or `shards`. With "
        "auto it is recognised, and refused if two fit.",
        free_on_resume=True,
    ),
    Key(
        "data.path_column",
        "",
        "The column of a label file that names the files, by its header or its number from 1. In "
        "shards, the feature that holds the images or videos.",
        free_on_resume=True,
    ),
    Key(
        "data.label_column",
        "",
        "The column of a label file that holds the labels, by its header or its number from 1. In "
        "shards, the feature that does.",
        free_on_resume=True,
    ),
)


# Of the tasks on images or videos.
PIXEL_KEYS = (
    Key("model.norm", "batch", "The normalisation layer.", choices=("batch", "group")),
    Key(
        "data.resize",
        (),
        "The size to which frames and images are resized before the crop: the short side, or a "
        "height and width. An empty list means `data.crop`.",
        kind=int,
        minimum=1,
        maximum=4096,
    ),
    Key(
        "data.crop",
        (112,),
        "The size of the model's input: a side, or a height and width.",
        minimum=1,
        maximum=4096,
    ),
    Key(
        "data.interpolation",
        "bilinear",
        "How frames and images are resized. `bicubic` is Pillow's, which is slower, and is what "
        "most published transformers were trained on.",
        choices=("bilinear", "bicubic"),
    ),
    Key("data.flip", True, "Whether half of the training examples are flipped horizontally."),
    Key(
        "data.color_jitter",
        0.0,
        "The most by which training scales brightness, contrast and saturation, as a share.",
        maximum=1,
    ),
)


# Of the tasks on images or videos that can take a user's network.
PIXEL_RANGE_KEY = Key(
    "model.pixels",
    "auto",
    "The pixels that your own network gets. `raw` is RGB from 0 to 255, `unit` from 0 to 1, and "
    "`tf` from -1 to 1. `torch` is standardised by ImageNet's mean and deviation, and `caffe` is "
    "BGR from 0 to 255 less ImageNet's mean. `auto` takes what the network shows that it expects, "
    "or `tf` for an untrained one, and refuses any other.",
    choices=("auto", "raw", "unit", "tf", "torch", "caffe"),
)


# The keys that shape tftrain's own networks, and that a user's network does not follow.
OUR_NETWORKS_KEYS = (
    "model.depth",
    "model.form",
    "model.last_stride",
    "model.motion_gain",
    "model.norm",
    "model.srtg",
    "model.srtg_gate",
    "model.stem_pool",
    "model.stochastic_depth",
    "model.width",
    "model.zero_init_residual",
)


# Of the tasks that take any backbone.
BACKBONE_KEYS = (
    PIXEL_RANGE_KEY,
    Key(
        "model.stochastic_depth",
        0.0,
        "The rate at which training drops the residual branches of the last block. It falls evenly "
        "to 0 at the first.",
        maximum=0.99,
    ),
    *TRANSFORMER_KEYS,
)


# Of the tasks on single images.
IMAGE_MODEL_KEYS = (
    Key(
        "model.name",
        "resnet",
        "The image backbone, or a function that returns your own network. A transformer in "
        "`init.weights` takes the place of a built-in one.",
        choices=("resnet", "small_cnn", *IMAGE_TRANSFORMERS),
        takes_function=True,
    ),
    *BACKBONE_KEYS,
    Key("model.depth", 18, "The depth of the ResNet.", choices=(10, 18, 34, 50, 101, 152)),
    Key(
        "data.min_area",
        1.0,
        "The least share of an image's area that a random resized crop covers. 1 turns such crops "
        "off.",
        minimum=0.001,
        maximum=1,
    ),
    Key(
        "data.rotate",
        0.0,
        "The largest random rotation of a training image, in degrees.",
        maximum=180,
    ),
    Key("data.shear", 0.0, "The largest random shear of a training image, in degrees.", maximum=60),
    Key(
        "data.zoom",
        0.0,
        "The most by which training scales each axis of an image, as a share.",
        maximum=0.9,
    ),
    Key(
        "data.shift",
        0.0,
        "The largest random shift of a training image, as a share of the crop.",
        maximum=1,
    ),
    Key(
        "data.erase",
        0.0,
        "The probability that a random rectangle of a training image is erased.",
        maximum=1,
    ),
)


# Of the tasks on whole images or clips, which have no boxes that would have to move along.
VIEW_KEYS = (
    Key(
        "data.rand_augment",
        0,
        "The number of RandAugment's operations that each training example gets. 2 is usual.",
        maximum=100,
    ),
    Key(
        "data.rand_magnitude",
        9.0,
        "The strength of RandAugment's operations, from 0 to 30.",
        maximum=30,
    ),
    Key(
        "data.views",
        0,
        "The number of fixed views of each training example, of which a step takes one. The first "
        "is the centre, and the rest are augmented. With 0, it is augmented anew each time.",
        maximum=10**4,
    ),
    Key(
        "train.cache_features",
        True,
        "Whether a frozen backbone's features are computed only once, which needs `data.views`.",
    ),
)


# Of the tasks that classify whole images or clips.
MIXING_KEYS = (
    Key(
        "train.mixup",
        0.0,
        "Mixup draws each example's share from a beta distribution with this alpha. With 0, there "
        "is no mixup.",
    ),
    Key(
        "train.cutmix",
        0.0,
        "CutMix draws the area of each example's box from a beta distribution with this alpha. "
        "With 0, there is no CutMix. With mixup too, half of the examples get each.",
    ),
    Key(
        "data.balance",
        False,
        "Whether training draws every class equally often, and so repeats the rare ones' examples.",
    ),
)


CROPS_KEY = Key(
    "eval.crops",
    1,
    "The number of crops per evaluated image or clip. 1 is the centre, 3 lie along the long "
    "side, and 10 are the centre, the corners and their mirror images.",
    choices=(1, 3, 10),
    free_on_resume=True,
)


CACHE_KEY = Key(
    "data.cache_gb",
    0.0,
    "The gigabytes of disk for each data set's decoded frames or sampled meshes. 0 turns the "
    "cache off.",
    maximum=10**9,
    per_host=True,
    free_on_resume=True,
)


VIDEO_BACKBONES = ("r2plus1d", "r3d", "mc3")


# Of the tasks on clips of video.
CLIP_KEYS = (
    Key(
        "model.depth",
        18,
        "The depth of the video ResNet. From 50 on it has bottleneck blocks.",
        choices=(10, 16, 18, 26, 34, 50, 101, 152),
    ),
    Key(
        "model.form",
        "torchvision",
        "The library whose R(2+1)D widths and batch-norm epsilon the network has.",
        choices=("torchvision", "caffe2"),
    ),
    Key(
        "model.motion_gain",
        0.0,
        "The multiple of each frame's difference from the clip's mean frame that is added to the "
        "input.",
    ),
    Key("model.stem_pool", False, "Whether max pooling follows the stem, as in 2D ResNets."),
    Key(
        "model.zero_init_residual",
        False,
        "Whether the last normalisation of each residual branch starts with a scale of 0, which "
        "lets training from scratch take a higher learning rate.",
    ),
    Key("model.srtg", False, "Whether an SRTG unit follows each block."),
    Key(
        "model.srtg_gate",
        False,
        "Whether the SRTG units apply only to clips that are cycle-consistent.",
    ),
    Key("data.frames", 16, "The number of frames in a clip.", minimum=1, maximum=4096),
    Key(
        "data.stride",
        (1,),
        "The distance between a clip's frames, or a list from which training draws one.",
        maximum=10**6,
        minimum=1,
    ),
    Key(
        "data.scale_jitter",
        1.0,
        "The largest random factor by which training enlarges `data.resize`.",
        minimum=1,
        maximum=8,
    ),
    CACHE_KEY,
)


def check_geometry(config: ConfigDict) -> None:
    """Refuses a crop that does not fit in the resized picture."""
    crop = config.data.crop
    resized = config.data.resize or crop
    if len(crop) not in (1, 2) or len(resized) > 2:
        raise InputError("data.crop and data.resize each take one side, or a height and a width.")
    if resized[0] < crop[0] or resized[-1] < crop[-1]:
        raise InputError(
            f"data.crop ({abbreviate(crop)}) does not fit in data.resize ({abbreviate(resized)}). "
            "Raise data.resize or lower data.crop."
        )


def check_clips(config: ConfigDict) -> None:
    """Refuses values of `CLIP_KEYS` that do not go together."""
    if not config.data.stride:
        raise InputError("data.stride is empty. Give one stride, or several to draw from.")
    if config.model.srtg_gate and not config.model.srtg:
        raise InputError("model.srtg_gate needs model.srtg=true.")


def check_pixel_range(config: ConfigDict) -> None:
    """Refuses a `model.pixels` that our networks would ignore."""
    if config.model.pixels != PIXEL_RANGE_KEY.default and not is_reference(config.model.name):
        raise InputError(
            f"model.pixels is for your own network, and {config.model.name} scales its pixels "
            f"itself. Set model.pixels={PIXEL_RANGE_KEY.default}."
        )


def check_image_model(config: ConfigDict) -> None:
    """Refuses a crop that the backbone would shrink to nothing."""
    if config.model.name == "small_cnn" and min(config.data.crop) < 8:
        raise InputError("small_cnn halves its input three times. Set data.crop to 8 or more.")
