"""The keys that every task has. docs/config.md is generated from them."""

from tftrain.config.key import Key

# fmt: off
ENGINE_KEYS = (
    Key("task", "", "A built-in task's name, or `module:attribute` for your own."),
    Key("seed", 0, "Decides the first weights, the order of examples, augmentation and dropout.",
        most=2**31 - 1),

    Key("data.root", "", "The data set's folder.", harmless=True),
    Key("data.train", "", "The training split's folder or list file, if not the usual one.",
        harmless=True),
    Key("data.eval", "", "The evaluation split's folder or list file, if not the usual one.",
        harmless=True),
    Key("data.max_unreadable", 0.05, "The share of training examples that may be unreadable "
        "before the run stops.", most=1, harmless=True),
    Key("data.threads", 0, "Threads that load examples on each host; 0 is one per core.",
        harmless=True),
    Key("data.processes", 0, "Load training examples in this many processes instead; 0 is none.",
        most=1024, harmless=True),

    Key("train.steps", 0, "The run's length in steps; 0 leaves it to `train.epochs`.",
        harmless=True),
    Key("train.epochs", 1.0, "The run's length in epochs.", harmless=True),
    Key("train.epoch_size", 0, "Examples that count as an epoch; 0 is the training split's size."),
    Key("train.batch_size", 32, "Examples per step, over all devices.", least=1),
    Key("train.tower_size", 8, "Examples per forward and backward pass; divides the batch.",
        least=1),
    Key("train.trainable", (), "Name prefixes of the variables to train; empty is all."),
    Key("train.losses", (), "Name prefixes of the losses to sum; empty is all."),
    Key("train.clip_norm", 0.0, "The largest global norm of the gradient; 0 is no clipping."),
    Key("train.clip_per_tower", False, "Clip each tower's gradient, not their mean."),
    Key("train.precision", "float32", "The type that layers compute in. Weights stay float32.",
        choices=("float32", "bfloat16", "float16")),
    Key("train.loss_scale", 32768.0, "The first loss scale for float16.", least=1),
    Key("train.loss_scale_every", 2000, "Updates without overflow after which the scale doubles.",
        least=1),
    Key("train.xla", None, "Compile the tower with XLA; auto does so on GPUs only.", kind=bool),
    Key("train.ema", 0.0, "Decay of the weight average that evaluation uses; 0 is no average.",
        most=1),
    Key("train.deterministic", False, "Sum towers in float64 and use deterministic kernels."),
    Key("train.steps_per_call", 1, "Steps that the devices take without returning to Python, "
        "which speeds up small models.", least=1, most=1000, harmless=True),
    Key("train.recompute", (), "Names of layers, such as `block*`, whose activations are computed "
        "again and not kept."),
    Key("train.max_skipped", 0, "Steps with a non-finite loss or gradient to skip before the run "
        "stops.", harmless=True),

    Key("optimizer.name", "sgd", "The update rule.",
        choices=("sgd", "sgdw", "adam", "adamw", "lamb")),
    Key("optimizer.lr", 0.1, "The learning rate, before the schedule."),
    Key("optimizer.momentum", 0.9, "SGD's momentum.", most=1),
    Key("optimizer.nesterov", False, "Use Nesterov's momentum."),
    Key("optimizer.lr_in_velocity", False, "Keep the rate inside SGD's velocity, as Keras and "
        "Caffe2 do and PyTorch does not."),
    Key("optimizer.beta1", 0.9, "Decay of Adam's and LAMB's first moment.", most=0.9999999),
    Key("optimizer.beta2", 0.999, "Decay of their second moment.", most=0.9999999),
    Key("optimizer.epsilon", 1e-7, "Added to the root of the second moment."),
    Key("optimizer.weight_decay", 0.0, "L2 decay for sgd and adam; decoupled decay for sgdw, "
        "adamw and lamb."),
    Key("optimizer.decay_norm_and_bias", False, "Also decay variables with fewer than two axes."),
    Key("optimizer.no_decay", (), "Name patterns of more variables to leave undecayed."),
    Key("optimizer.lr_multipliers", (), "Items `PATTERN=FACTOR`; a variable takes the first that "
        "matches."),

    Key("schedule.name", "cosine", "`step` applies the factor at an interval, `boundaries` at "
        "listed points.", choices=("constant", "cosine", "step", "boundaries")),
    Key("schedule.unit", "steps", "The unit of the next three keys; `fraction` is of the run.",
        choices=("steps", "epochs", "examples", "fraction")),
    Key("schedule.warmup", 0.0, "The length of the linear warm-up."),
    Key("schedule.every", 0.0, "The interval of the `step` schedule."),
    Key("schedule.boundaries", (), "The points of the `boundaries` schedule.", kind=float),
    Key("schedule.factor", 0.1, "What each drop multiplies the rate by."),
    Key("schedule.floor", 0.0, "The lowest rate after the warm-up."),

    Key("bn.momentum", None, "Momentum of every batch-norm layer; auto keeps each layer's own.",
        kind=float, most=1),
    Key("bn.decay", False, "Set the momentum to min(clip, 1 - initial * rate^k)."),
    Key("bn.decay_initial", 0.5, "That formula's `initial`.", most=1),
    Key("bn.decay_rate", 0.5, "Its `rate`.", most=1),
    Key("bn.decay_clip", 0.99, "Its `clip`.", most=1),
    Key("bn.decay_every", 0, "Examples per increase of k; 0 counts the learning rate's drops."),
    Key("bn.frozen", False, "Freeze every batch-norm layer, in inference mode."),
    Key("bn.sync", False, "Share batch statistics among devices. Needs one tower per device and "
        "no XLA."),
    Key("bn.precise_batches", None, "Training batches on which statistics are estimated anew "
        "before each evaluation; auto is none, or with multigrid 200 and at most an epoch.",
        kind=int, harmless=True),

    Key("init.weights", "", "Weights to start from. A checkpoint in the work directory wins.",
        harmless=True),
    Key("init.inflate", "repeat", "How a 2D kernel fills a 3D one: over all frames, or at the "
        "centre.", choices=("repeat", "center"), harmless=True),
    Key("init.bgr", False, "The weights file expects BGR input.", harmless=True),

    Key("checkpoint.every", 1000, "Steps between checkpoints; 0 is none by steps.", harmless=True),
    Key("checkpoint.every_seconds", 1800.0, "The longest time between checkpoints; 0 is no limit.",
        harmless=True),
    Key("checkpoint.keep", 3, "How many of the newest checkpoints to keep; 0 is all.",
        harmless=True),
    Key("checkpoint.milestone_every", 0, "Steps between checkpoints that are kept for good.",
        harmless=True),

    Key("eval.every", 1000, "Steps between evaluations in the trainer, each with a checkpoint; "
        "0 leaves them to the daemon.", harmless=True),
    Key("eval.batch_size", 0, "Examples per forward pass; 0 is `train.tower_size`.", harmless=True),
    Key("eval.metric", "score", "The metric that picks `best/`.", harmless=True),
    Key("eval.mode", "auto", "Its better direction; auto is min for a loss and max for the rest.",
        choices=("auto", "max", "min"), harmless=True),
    Key("eval.pictures", True, "Draw predictions for TensorBoard.", harmless=True),

    Key("log.every", 20, "Steps between training records.", least=1, harmless=True),
    Key("log.histogram_every", 0, "Steps between histograms of the weights; 0 is none.",
        harmless=True),
    Key("log.profile", (), "The first and the last step of a profiler trace.", kind=int, least=1,
        harmless=True),

    Key("cluster.timeout_seconds", 60.0, "How long a worker may be silent before the others exit.",
        least=1, harmless=True),
    Key("cluster.start_seconds", 600.0, "How long to wait for all workers to start.", least=1,
        harmless=True),
)
# fmt: on
