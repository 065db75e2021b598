"""The keys that every task has. docs/config.md is generated from them."""

from tftrain.config.key import Key
from tftrain.schedules import MAX_STEPS

COMPILED = "compiled"  # As `optimizer.name`, in the task that fits a compiled model.
FUSED_RULES = ("sgd", "sgdw", "adam", "adamw", "lamb")
# Each with its class in keras.optimizers.
KERAS_RULES = {
    "adadelta": "Adadelta",
    "adafactor": "Adafactor",
    "adagrad": "Adagrad",
    "adamax": "Adamax",
    "ftrl": "Ftrl",
    "lion": "Lion",
    "muon": "Muon",
    "nadam": "Nadam",
    "rmsprop": "RMSprop",
    "schedule_free_adamw": "ScheduleFreeAdamW",
}

_MAX_BATCH_SIZE = 2**20
_MAX_SECONDS = 10**9

ENGINE_KEYS = (
    Key("task", "", "The name of a built-in task, or `module:attribute` for your own."),
    Key(
        "seed",
        0,
        "The seed of the initial weights, the order of examples, augmentation and dropout.",
        maximum=2**31 - 1,
    ),
    Key(
        "data.root",
        "",
        "The data set's folder, on a disk or as a URL such as `s3://bucket/folder`.",
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.train",
        "",
        "The training split's folder, list file or shards, if it is not the usual one.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.eval",
        "",
        "The evaluation split's folder, list file or shards, if it is not the usual one.",
        is_path=True,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.shuffle_block",
        0,
        "Training shuffles blocks of this many neighbouring examples, and then the examples of 64 "
        "blocks at a time. That suits shards which do not fit on the disk. With 0, it shuffles all "
        "examples.",
        maximum=10**9,
    ),
    Key(
        "data.max_unreadable",
        0.05,
        "The share of training or evaluation examples that may be unreadable before the run stops.",
        maximum=1,
        free_on_resume=True,
    ),
    Key(
        "data.outage_seconds",
        120.0,
        "How many seconds to wait for data that has gone away, before the run stops.",
        maximum=_MAX_SECONDS,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.stall_seconds",
        120.0,
        "How many seconds one example may take to load, before the log names it. 0 never does. "
        "Several workers stop after this time plus `cluster.timeout_seconds`.",
        maximum=_MAX_SECONDS,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.threads",
        0,
        "The number of threads that load examples on each host. 0 means one per core that the "
        "process may use, or where they mostly wait for a store, two per core and at least 16.",
        maximum=4096,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.processes",
        0,
        "The number of processes that load training examples, in place of threads. With 0, threads "
        "do it, except for a built-in split on several GPUs and 8 or more cores, unless "
        "`data.threads` is set.",
        maximum=1024,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "data.prefetch_gb",
        4.0,
        "The gigabytes of examples that training may load ahead on each host. Evaluation may load "
        "as much again.",
        maximum=10**6,
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "train.steps",
        0,
        "The run's length in steps. With 0, `train.epochs` sets the length.",
        maximum=MAX_STEPS,
        free_on_resume=True,
    ),
    Key(
        "train.epochs",
        1.0,
        "The run's length in epochs, if `train.steps` is 0.",
        maximum=10**12,
        free_on_resume=True,
    ),
    Key(
        "train.epoch_size",
        0,
        "The number of examples that count as an epoch. 0 means the size of the training split.",
        maximum=10**15,
    ),
    Key(
        "train.batch_size",
        32,
        "The number of examples in a step, over all devices.",
        maximum=_MAX_BATCH_SIZE,
        minimum=1,
    ),
    Key(
        "train.tower_size",
        8,
        "The number of examples in a tower, which is one forward and backward pass. It must "
        "divide `train.batch_size`.",
        maximum=_MAX_BATCH_SIZE,
        minimum=1,
    ),
    Key(
        "train.trainable", (), "Name prefixes of the variables to train. An empty list trains all."
    ),
    Key("train.losses", (), "Name prefixes of the losses to sum. An empty list sums all."),
    Key(
        "train.clip_norm",
        0.0,
        "The global norm to which the gradient is clipped. 0 turns clipping off.",
    ),
    Key(
        "train.clip_per_tower",
        False,
        "Whether `train.clip_norm` applies to each tower's gradient, and not to their mean.",
    ),
    Key(
        "train.precision",
        "float32",
        "The type that layers compute in. Weights stay float32.",
        choices=("float32", "bfloat16", "float16"),
    ),
    Key(
        "train.tf32",
        True,
        "Whether NVIDIA GPUs from Ampere on may round the factors of float32 products to 10 bits "
        "(TF32), which is faster.",
    ),
    Key("train.loss_scale", 32768.0, "The initial loss scale, with float16.", minimum=1),
    Key(
        "train.loss_scale_every",
        2000,
        "The number of updates without overflow after which the float16 loss scale doubles.",
        maximum=10**18,
        minimum=1,
    ),
    Key(
        "train.xla",
        None,
        "Whether the tower is compiled with XLA. With auto it is on GPUs only, and only if XLA can "
        "compile it.",
        kind=bool,
    ),
    Key(
        "train.eager",
        False,
        "Whether the tower runs line by line in Python, so that breakpoints and `.numpy()` work. "
        "It is slow, and meant for debugging.",
        free_on_resume=True,
    ),
    Key(
        "train.ema",
        0.0,
        "The decay of the exponential moving average of the weights, which evaluation uses. 0 "
        "keeps no average.",
        maximum=1,
    ),
    Key(
        "train.deterministic",
        False,
        "Whether towers are summed in float64 and kernels are deterministic, which makes runs "
        "bit-identical.",
    ),
    Key(
        "train.steps_per_call",
        1,
        "The number of steps that the devices take without returning to Python. More than one "
        "speeds up small models.",
        minimum=1,
        maximum=1000,
        free_on_resume=True,
    ),
    Key(
        "train.recompute",
        (),
        "Name patterns of layers, such as `block*`, whose activations are recomputed in the "
        "backward pass to save memory (gradient checkpointing).",
    ),
    Key(
        "train.max_skipped",
        0,
        "The number of steps with a non-finite loss or gradient that are skipped before the run "
        "stops.",
        free_on_resume=True,
    ),
    Key(
        "optimizer.name",
        "sgd",
        "The optimizer's update rule. The first five are built in, and the others are Keras's. A "
        "function must return a Keras optimizer.",
        choices=(*FUSED_RULES, *KERAS_RULES),
        takes_function=True,
    ),
    Key(
        "optimizer.arguments",
        "",
        "Keyword arguments for a Keras optimizer or its function, written as in Python: "
        "`rho=0.95, clipnorm=1.0`.",
    ),
    Key("optimizer.lr", 0.1, "The learning rate, which the schedule then scales."),
    Key("optimizer.momentum", 0.9, "The momentum of sgd and sgdw.", maximum=1),
    Key("optimizer.nesterov", False, "Whether sgd and sgdw use Nesterov's momentum."),
    Key(
        "optimizer.lr_in_velocity",
        False,
        "Whether SGD's velocity includes the learning rate, as it does in Keras and Caffe2 and "
        "not in PyTorch.",
    ),
    Key(
        "optimizer.beta1",
        0.9,
        "The decay of the first moment in adam, adamw and lamb.",
        maximum=0.9999999,
    ),
    Key(
        "optimizer.beta2",
        0.999,
        "The decay of the second moment in adam, adamw and lamb.",
        maximum=0.9999999,
    ),
    Key(
        "optimizer.epsilon",
        1e-7,
        "The number that adam, adamw and lamb add to the root of the second moment.",
    ),
    Key(
        "optimizer.weight_decay",
        0.0,
        "The weight decay. It is L2 decay for sgd and adam, and decoupled for all other rules.",
    ),
    Key(
        "optimizer.decay_norm_and_bias",
        False,
        "Whether weight decay also applies to variables with fewer than two axes, such as biases.",
    ),
    Key("optimizer.no_decay", (), "Name patterns of further variables that get no weight decay."),
    Key(
        "optimizer.lr_multipliers",
        (),
        "Factors on the learning rate, as items `PATTERN=FACTOR`. A variable takes the first that "
        "matches its name.",
    ),
    Key(
        "optimizer.layer_decay",
        1.0,
        "The factor by which the learning rate falls with each block, from the head down to the "
        "input. With 1, all have the same rate.",
        minimum=0.01,
        maximum=1,
    ),
    Key(
        "schedule.name",
        "cosine",
        "The learning-rate schedule. `step` drops the rate every `schedule.every`, and "
        "`boundaries` at `schedule.boundaries`. A function must return a Keras schedule, which "
        "takes the place of `optimizer.lr`.",
        choices=("constant", "cosine", "step", "boundaries"),
        takes_function=True,
    ),
    Key(
        "schedule.arguments",
        "",
        "Keyword arguments for the schedule's function, written as in Python: "
        "`initial_learning_rate=0.1, decay_steps=1000`.",
    ),
    Key(
        "schedule.unit",
        "steps",
        "The unit of `schedule.warmup`, `schedule.every` and `schedule.boundaries`. A `fraction` "
        "is one of the whole run.",
        choices=("steps", "epochs", "examples", "fraction"),
    ),
    Key("schedule.warmup", 0.0, "The length of the linear warm-up, in `schedule.unit`."),
    Key("schedule.warmup_start", 0.0, "The learning rate from which the warm-up rises."),
    Key(
        "schedule.every",
        0.0,
        "The interval between the drops of the `step` schedule, in `schedule.unit`.",
    ),
    Key(
        "schedule.boundaries",
        (),
        "The points at which the `boundaries` schedule drops the rate, in `schedule.unit`.",
        kind=float,
    ),
    Key("schedule.factor", 0.1, "The factor by which each drop multiplies the learning rate."),
    Key("schedule.floor", 0.0, "The lowest learning rate after the warm-up."),
    Key(
        "bn.momentum",
        None,
        "The momentum of every batch-norm layer. With auto, each layer keeps its own.",
        kind=float,
        maximum=1,
    ),
    Key(
        "bn.decay",
        False,
        "Whether the batch-norm momentum follows PointNet's schedule, min(clip, 1 - initial * "
        "rate^k).",
    ),
    Key(
        "bn.decay_initial",
        0.5,
        "With `bn.decay`, the batch-norm momentum starts at 1 minus this value.",
        maximum=1,
    ),
    Key(
        "bn.decay_rate",
        0.5,
        "With `bn.decay`, the factor by which the momentum's distance from 1 shrinks at each "
        "interval.",
        maximum=1,
    ),
    Key("bn.decay_clip", 0.99, "With `bn.decay`, the highest batch-norm momentum.", maximum=1),
    Key(
        "bn.decay_every",
        0,
        "With `bn.decay`, the number of examples in an interval. With 0, each drop of the "
        "learning rate ends one.",
        maximum=10**18,
    ),
    Key(
        "bn.frozen",
        False,
        "Whether every batch-norm layer is frozen, and so runs in inference mode.",
    ),
    Key(
        "bn.sync",
        False,
        "Whether devices share their batch statistics (synchronised batch norm). It needs one "
        "tower per device and no XLA.",
    ),
    Key(
        "bn.precise_batches",
        None,
        "The number of training batches from which batch-norm statistics are estimated anew "
        "before each evaluation. auto means none, or with multigrid 200 and at most an epoch.",
        maximum=10**6,
        kind=int,
        free_on_resume=True,
    ),
    Key(
        "init.weights",
        "",
        "Pretrained weights to start from. `FILE#PREFIX` picks one of several networks in a file. "
        "A checkpoint in the work directory takes precedence.",
        per_host=True,
        free_on_resume=True,
    ),
    Key(
        "init.inflate",
        "repeat",
        "How a pretrained 2D kernel is inflated to 3D: repeated over all frames, or at the centre "
        "one.",
        choices=("repeat", "center"),
        free_on_resume=True,
    ),
    Key(
        "init.rescale",
        False,
        "Whether each pretrained kernel before a batch norm is scaled to the size of a new one. "
        "The network computes the same, and takes the usual learning rates.",
        free_on_resume=True,
    ),
    Key("init.bgr", False, "Whether the pretrained weights expect BGR input.", free_on_resume=True),
    Key(
        "checkpoint.every",
        1000,
        "The number of steps between checkpoints. 0 saves none by the count of steps.",
        free_on_resume=True,
    ),
    Key(
        "checkpoint.every_seconds",
        1800.0,
        "The longest time between checkpoints, in seconds. 0 means no limit.",
        free_on_resume=True,
    ),
    Key(
        "checkpoint.keep",
        3,
        "How many of the newest checkpoints are kept. 0 keeps all.",
        free_on_resume=True,
    ),
    Key(
        "checkpoint.milestone_every",
        0,
        "The number of steps between checkpoints that are never deleted. 0 makes none.",
        free_on_resume=True,
    ),
    Key(
        "checkpoint.backup",
        "",
        "A URL such as `s3://bucket/runs/a`, to which the run is copied in the background, and "
        "from which an empty work directory resumes.",
        free_on_resume=True,
    ),
    Key(
        "eval.every",
        1000,
        "The number of steps between evaluations in the trainer, each of which saves a "
        "checkpoint. 0 leaves them to the evaluator daemon.",
        free_on_resume=True,
    ),
    Key(
        "eval.batch_size",
        0,
        "The number of examples in a forward pass of evaluation. 0 means `train.tower_size`.",
        maximum=_MAX_BATCH_SIZE,
        free_on_resume=True,
    ),
    Key(
        "eval.metric",
        "score",
        "The metric that picks the checkpoint in `best/`. `score` stands for the task's first "
        "metric.",
        free_on_resume=True,
    ),
    Key(
        "eval.mode",
        "auto",
        "Whether a higher or a lower `eval.metric` is better. auto goes by the metric's name, "
        "which for `score` is that of the task's first metric: min for a loss or an error, and "
        "otherwise max.",
        choices=("auto", "max", "min"),
        free_on_resume=True,
    ),
    Key(
        "eval.patience",
        0,
        "The number of evaluations without a new best after which the run ends. 0 never ends it "
        "early.",
        free_on_resume=True,
    ),
    Key(
        "eval.pictures",
        True,
        "Whether each evaluation draws predictions for TensorBoard.",
        free_on_resume=True,
    ),
    Key(
        "log.every",
        20,
        "The number of steps between training records.",
        minimum=1,
        free_on_resume=True,
    ),
    Key(
        "log.histogram_every",
        0,
        "The number of steps between histograms of the weights. 0 writes none.",
        free_on_resume=True,
    ),
    Key(
        "log.callback",
        "",
        "A function of yours, as `module:function`, that gets each training and evaluation record.",
        free_on_resume=True,
    ),
    Key(
        "log.profile",
        (),
        "The first and the last step of a profiler trace.",
        kind=int,
        minimum=1,
        free_on_resume=True,
    ),
    Key(
        "cluster.timeout_seconds",
        60.0,
        "How many seconds a worker may be silent before the others exit.",
        maximum=_MAX_SECONDS,
        minimum=1,
        free_on_resume=True,
    ),
    Key(
        "cluster.start_seconds",
        600.0,
        "How many seconds to wait for all workers to start.",
        maximum=_MAX_SECONDS,
        minimum=1,
        free_on_resume=True,
    ),
)
