"""The keys of each built-in task. They live apart from the tasks, which import TensorFlow."""

from tftrain.config.key import Key

# fmt: off
SHARED_KEYS = (
    Key("model.width", 64, "Scales the width of all layers; 64 is the published network.", least=1,
        most=1024),
    Key("data.synthetic", False, "Generate a small data set if `data.root` is empty.",
        harmless=True),
    Key("data.hold_out", 0.0, "Evaluate on this share of the training split instead. Data with no "
        "evaluation split holds out 0.2.", most=0.99),
    Key("data.split_seed", 0, "The seed of that split, and of VehicleID's galleries."),
)

CLASS_KEYS = (
    Key("model.dropout", 0.0, "The dropout rate before the head or embedding.", most=0.99),
    Key("train.label_smoothing", 0.0, "The share of each label spread over all classes.", most=1),
    Key("data.classes", "", "A file of class names, one per line, that fixes their order; for "
        "AVA, the label map.", harmless=True),
)

PIXEL_KEYS = (
    Key("model.norm", "batch", "The normalisation layer.", choices=("batch", "group")),
    Key("data.resize", (), "The short side, or the height and width, before the crop; empty is "
        "`data.crop`.", kind=int, least=1, most=4096),
    Key("data.crop", (112,), "The model's input: a side, or a height and width.", least=1,
        most=4096),
    Key("data.flip", True, "Mirror half of the training examples."),
    Key("data.color_jitter", 0.0, "Scale brightness, contrast and saturation by up to this much.",
        most=1),
)

PICTURE_KEYS = (
    Key("model.name", "resnet", "The backbone.", choices=("resnet", "small_cnn")),
    Key("model.depth", 18, "A ResNet's depth.", choices=(10, 18, 34, 50, 101, 152)),
    Key("data.min_area", 1.0, "Below 1, train on windows of at least this share of the image, "
        "resized to the crop.", least=0.001, most=1),
    Key("data.rotate", 0.0, "Turn by up to this many degrees.", most=180),
    Key("data.shear", 0.0, "Shear by up to this many degrees.", most=60),
    Key("data.zoom", 0.0, "Scale each axis by up to this much.", most=0.9),
    Key("data.shift", 0.0, "Shift by up to this share of the crop.", most=1),
    Key("data.erase", 0.0, "The chance that a random rectangle is erased.", most=1),
)

_CROPS = Key("eval.crops", 1, "Crops per image or clip: the centre, three along the long side, or "
             "the centre and corners and their mirrors.", choices=(1, 3, 10), harmless=True)

CACHE = Key("data.cache_gb", 0.0, "Disk space for decoded frames or sampled meshes; 0 is no cache.",
            harmless=True)

CLIP_KEYS = (
    Key("model.name", "r2plus1d", "The network.", choices=("r2plus1d", "r3d", "mc3")),
    Key("model.depth", 18, "Its depth; from 50 on, with bottleneck blocks.",
        choices=(10, 16, 18, 26, 34, 50, 101, 152)),
    Key("model.form", "torchvision", "Whose R(2+1)D widths and batch-norm epsilon to use.",
        choices=("torchvision", "caffe2")),
    Key("model.motion_gain", 0.0, "Add this multiple of each frame's difference from the clip's "
        "mean frame to the input."),
    Key("model.stem_pool", False, "Max-pool after the stem, as 2D ResNets do."),
    Key("model.srtg", False, "Put an SRTG unit after each block."),
    Key("model.srtg_gate", False, "Apply it only to clips that are cycle-consistent."),
    Key("data.frames", 16, "Frames per clip.", least=1, most=4096),
    Key("data.stride", (1,), "The distance between a clip's frames, or a list to draw from.",
        least=1),
    Key("data.scale_jitter", 1.0, "Enlarge `data.resize` by a random factor from 1 to this.",
        least=1, most=8),
    CACHE,
)

VIDEO_KEYS = (
    Key("data.fold", 1, "Which of UCF101's or HMDB51's splits to use.", choices=(1, 2, 3)),
    Key("eval.clips", 1, "Clips per video, evenly spaced.", least=1, most=1000, harmless=True),
    _CROPS,
    Key("eval.stride", (), "Their strides, taken in turn; empty is the first of `data.stride`.",
        kind=int, least=1, harmless=True),
    Key("multigrid.long_cycle", False, "Go through four clip shapes in each learning-rate stage."),
    Key("multigrid.short_cycle", False, "Go through three crop sizes, one per step."),
    Key("multigrid.per_epoch", False, "Run a whole long cycle in every epoch instead."),
    Key("multigrid.stretch", 1.5, "How many times the base epochs a long-cycle run takes.",
        least=0.01),
    Key("multigrid.bn_group", 8, "Clips per batch-norm group, before the short cycle's factor.",
        least=1),
)

ACTION_KEYS = (
    Key("model.grid", 7, "The side of the grid that ROI align cuts each box to.", least=1, most=64),
    Key("data.max_boxes", 8, "Boxes per clip. Training draws that many; evaluation takes further "
        "passes.", least=1, most=1024),
    Key("data.multi_label", None, "Several labels per box; auto is yes for AVA's files and no for "
        "a table.", kind=bool),
    Key("data.box", "enclosing", "Of a table's boxes per frame: the one round the whole action, or "
        "the one at the clip's end.", choices=("enclosing", "end")),
    Key("data.first_frame", 0, "The number that a table gives to a video's first frame.", most=1),
    Key("data.trust_pickle", False, "Load a pickled DataFrame, which can run any code.",
        harmless=True),
    Key("data.action_ids", (), "AVA's id of each class. The run fills it in from the label map.",
        kind=int, harmless=True),
    Key("data.excluded", "", "AVA's excluded timestamps, if not the usual file.", harmless=True),
    Key("data.start_second", None, "The timestamp of each video's first frame; auto is 900 for "
        "those cut to AVA's 15 minutes, and otherwise 0.", kind=float),
    Key("data.frame_rate", 30.0, "Frames per second in folders of frames.", least=0.001),
    Key("eval.boxes", "", "A detector's boxes as a CSV, to classify in place of the true ones.",
        harmless=True),
    Key("eval.min_score", 0.8, "The least score of a detector's box.", harmless=True),
)

IMAGE_KEYS = (
    Key("model.probes", (), "Freeze the backbone and train a linear head on each of these.",
        choices=("stem", "stage1", "stage2", "stage3", "stage4", "pool")),
    Key("data.multi_label", None, "Several labels per image; auto goes by the label file.",
        kind=bool),
    Key("data.train_limit", 0, "Use only this many training images, the first; 0 is all."),
    Key("data.eval_limit", 0, "The same for evaluation."),
    Key("train.mixup", 0.0, "Mixup's alpha; 0 is no mixup."),
    Key("train.focal_gamma", 0.0, "With several labels, the focal loss's exponent; 0 is plain."),
    Key("train.focal_alpha", None, "The weight of positives against 1 minus it for negatives; "
        "auto weighs both 1.", kind=float, most=1),
    _CROPS,
)

REID_KEYS = (
    Key("model.embedding", 128, "The embedding's width; 0 uses the backbone's features."),
    Key("model.proxies", "", "A .npy file of first proxies, [identities, width].", harmless=True),
    Key("data.query", "", "The queries' folder or list file, if not the usual one.", harmless=True),
    Key("data.sampler", "auto", "`pk` fills a tower with P identities of K images; auto takes what "
        "the losses need.", choices=("auto", "shuffle", "pair", "pk")),
    Key("data.images_per_identity", 4, "That K.", least=2),
    Key("data.turns", 1, "Count each half turn (2) or quarter turn (4) of an identity as another "
        "one, which helps when there are few.", choices=(1, 2, 4)),
    Key("train.margin", 0.3, "The triplet loss's margin; 0 is the soft margin."),
    Key("train.loss_weights", (), "Items `LOSS=WEIGHT`; the rest weigh 1."),
    Key("eval.distance", "cosine", "What ranks the gallery.", choices=("cosine", "euclidean"),
        harmless=True),
    Key("eval.same_camera", False, "Count matches from the query's own camera.", harmless=True),
)

LIDAR_KEYS = (
    Key("model.name", "3dssd", "The detector.", choices=("3dssd", "3dssd_small")),
    Key("data.types", ("Car",), "The classes to detect.", choices=("Car", "Pedestrian", "Cyclist")),
    Key("data.points", 16384, "Points per scan, drawn or repeated to this number.", least=64,
        most=2**18),
    Key("data.paste", (15,), "Paste objects until a frame has this many: one number, or one per "
        "class.", most=100),
    Key("data.flip", True, "Mirror half of the training scenes."),
    Key("data.object_rotate", 60.0, "In half of them, turn each object by up to this many degrees.",
        most=180),
    Key("data.object_shift", 1.0, "And shift it with this deviation, in metres."),
    Key("data.rotate", 45.0, "In half, turn the scene by up to this many degrees.", most=180),
    Key("data.zoom", 0.1, "In half, scale it by up to this much.", most=0.9),
    Key("eval.min_score", 0.3, "The least score of a detection.", most=1, harmless=True),
    Key("eval.nms_overlap", 0.1, "Suppress a box that overlaps a better one by more than this.",
        most=1, harmless=True),
    Key("eval.max_boxes", 100, "The most detections per frame and class.", least=1, harmless=True),
)

POINTS_KEYS = (
    Key("model.name", "pointnet2", "The network.",
        choices=("pointnet", "pointnet2", "pointnet2_small")),
    Key("data.points", 1024, "Points per cloud, drawn or repeated to this number.", least=8,
        most=2**16),
    Key("data.up_axis", "auto", "The vertical; auto is z in .off files and y in the rest.",
        choices=("auto", "x", "y", "z")),
    Key("data.rotate", 180.0, "Turn about it by up to this many degrees.", most=180),
    Key("data.zoom", 0.2, "Scale by up to this much.", most=0.9),
    Key("data.shift", 0.1, "Shift along each axis by up to this share of the radius.", most=1),
    Key("data.jitter", 0.01, "The deviation of each point's noise, which is clipped at five.",
        most=1),
    CACHE,
)
# fmt: on

_PIXEL_TASK = SHARED_KEYS + CLASS_KEYS + PIXEL_KEYS
TASK_KEYS = {
    "video": _PIXEL_TASK + CLIP_KEYS + VIDEO_KEYS,
    "action": _PIXEL_TASK + CLIP_KEYS + ACTION_KEYS,
    "image": _PIXEL_TASK + PICTURE_KEYS + IMAGE_KEYS,
    "reid": _PIXEL_TASK + PICTURE_KEYS + REID_KEYS,
    "lidar": SHARED_KEYS + LIDAR_KEYS,
    "points": SHARED_KEYS + CLASS_KEYS + POINTS_KEYS,
}
