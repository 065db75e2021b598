"""The lines that open a run's log: devices, towers, data, parameters and arithmetic."""

import math
import re
from collections.abc import Iterable

import numpy as np

from tftrain.config.rules import lr_multipliers
from tftrain.config.unread import warn_of_unread_keys
from tftrain.console import log
from tftrain.data.copies import warn_of_copies
from tftrain.engine.kernels import uses_tf32
from tftrain.engine.network import Network
from tftrain.engine.step.keras_optimizer import KerasOptimizer
from tftrain.engine.training.setup import TrainingSetup
from tftrain.engine.training.work import multiply_adds
from tftrain.errors import abbreviate
from tftrain.task import Split

_RATE_SAMPLES = 5
_MAX_FROZEN_NAMES = 12
_MAX_FILES_COMPARED = 20_000  # Comparing more would hold up each start. `check` compares all.


def log_plan(setup: TrainingSetup) -> None:
    """Opens a run's log with its plan, and with warnings of what would waste it."""
    splits = {"train": setup.split}
    if setup.evaluator:
        splits["eval"] = setup.evaluator.split
    for name, split in splits.items():
        log.info(describe_split(name, split, setup.task.unit))
    log.info(describe_plan(setup))
    if setup.evaluator and setup.cluster.is_chief:
        log.info(setup.evaluator.describe_metric())
        is_small = sum(len(split) for split in splits.values()) <= _MAX_FILES_COMPARED
        threads = setup.config.data.threads
        warn_of_copies(splits["train"], splits["eval"], threads, by_content=is_small)
    warn_of_futile_settings(setup)


def describe_split(name: str, split: Split, unit: str) -> str:
    """Says how many examples a split has, and how they were found."""
    return f"{name}: {len(split):,} {unit}, from {split.describe()}"


def warn_of_futile_settings(setup: TrainingSetup) -> None:
    """Warns of unread keys, and of a schedule under which the run learns little or nothing."""
    warn_of_unread_keys(setup.task)
    schedule = setup.schedule
    if not (setup.config.optimizer.lr or setup.config.schedule.floor or setup.schedule.curve):
        log.warning("optimizer.lr is 0, so no weight will be trained.")
    elif schedule.warmup_steps > schedule.base_steps:
        log.warning(
            f"The run ends after {schedule.base_steps:,} steps, inside its warm-up of "
            f"{schedule.warmup_steps:,.0f}, so it never reaches optimizer.lr. Lower "
            "schedule.warmup, or train for longer."
        )


def describe_plan(setup: TrainingSetup) -> str:
    """Returns what the run is going to do, one subject a line."""
    lines = [
        _describe_devices(setup),
        _describe_step(setup),
        _describe_patience(setup),
        _describe_rate(setup),
        _describe_data(setup),
        _describe_loading(setup),
        *setup.task._lines_for_plan(),
        _describe_model(setup),
        _describe_frozen(setup),
        _describe_features(setup),
        *_describe_multipliers(setup),
        setup.schedule.describe(),
    ]
    return "\n".join(line for line in lines if line)


def _describe_devices(setup: TrainingSetup) -> str:
    cluster = setup.cluster
    train = setup.config.train
    hosts = f" on each of {cluster.size} workers" if cluster.size > 1 else ""
    modes = [train.precision]
    if cluster.devices.kind == "GPU" and uses_tf32():
        modes.append("TF32")
    if setup.tower.is_eager:
        modes.append("eager")
    elif train.xla:
        modes.append("XLA")
    if train.deterministic:
        modes.append("deterministic")
    return f"Devices: {cluster.devices.count} {cluster.devices.kind}{hosts} ({', '.join(modes)})"


def _describe_step(setup: TrainingSetup) -> str:
    train = setup.config.train
    steps = setup.schedule.steps
    return (
        f"Step: {train.batch_size} examples in {setup.towers.loader.towers} towers of "
        f"{train.tower_size}; {steps:,} steps, {setup.schedule.epoch(steps):.1f} epochs"
    )


def _describe_patience(setup: TrainingSetup) -> str:
    settings = setup.config.eval
    if not settings.patience:
        return ""
    return (
        f"Patience: the run ends early after {count_evaluations(settings.patience)} without a "
        f"new best, at eval.every={settings.every}"
    )


def count_evaluations(count: int) -> str:
    """Returns text such as "1 evaluation" or "3 evaluations"."""
    return f"{count} evaluation" if count == 1 else f"{count} evaluations"


def _describe_rate(setup: TrainingSetup) -> str:
    config = setup.config
    steps = np.unique(np.linspace(0, setup.schedule.steps - 1, _RATE_SAMPLES).astype(int))
    rates = setup.schedule.learning_rate(steps)
    samples = [f"{rate:.3g} at step {step + 1:,}" for rate, step in zip(rates, steps, strict=True)]
    rule = config.optimizer.name
    if isinstance(setup.optimizer, KerasOptimizer):
        rule = type(setup.optimizer.optimizer).__name__
    curve = "a Keras schedule" if setup.schedule.curve else config.schedule.name
    return f"Schedule: {rule}, {curve}; {', '.join(samples)}"


def _describe_data(setup: TrainingSetup) -> str:
    manifest = setup.manifest
    counts = [f"{split['examples']:,} {name}" for name, split in manifest.splits.items()]
    line = f"Data: {' and '.join(counts)} examples"
    if manifest.classes:
        noun = "class" if len(manifest.classes) == 1 else "classes"
        line += f", {len(manifest.classes):,} {noun}"
    return line


def _describe_loading(setup: TrainingSetup) -> str:
    training = setup.loaders.describe()
    evaluation = setup.evaluator.loaders.describe() if setup.evaluator else training
    both = training if evaluation == training else f"{training}, and {evaluation} in evaluation"
    if not setup.loaders.are_needed:
        return f"Loading: {both}"
    return f"Loading: {both}, up to {setup.config.data.prefetch_gb:g} GB ahead"


def _describe_model(setup: TrainingSetup) -> str:
    network = setup.network
    trainable = _parameters(network, network.trained)
    frozen = _parameters(network, network.weights) - _parameters(network, setup.changing)
    line = f"Model: {trainable:,} trainable and {frozen:,} frozen parameters"
    if setup.tower.is_eager:  # There is no graph to count in.
        return line
    work = multiply_adds(setup.traced_tower.graph) // setup.config.train.tower_size
    return f"{line}; {work:,} multiply-adds per example"


def _describe_frozen(setup: TrainingSetup) -> str:
    unlisted = {*setup.changing, *setup.network.constants}
    frozen = [name for name in setup.network.weights if name not in unlisted]
    if not frozen:
        return ""
    return f"Frozen: {abbreviate(_shortest_prefixes(frozen, setup.changing), _MAX_FROZEN_NAMES)}"


def _describe_features(setup: TrainingSetup) -> str:
    if setup.features:
        size = setup.features.size_in_bytes / 1e6
        return f"Features: computed once and cached, {size:,.1f} MB for training"
    obstacle = setup.feature_obstacle
    return f"Features: computed at each step, since {obstacle}" if obstacle else ""


def _describe_multipliers(setup: TrainingSetup) -> list[str]:
    decay = setup.config.optimizer.layer_decay
    lines = [f"Rate x{decay:g} more with each block below the head"] if decay < 1 else []
    for pattern, multiplier in lr_multipliers(setup.config).items():
        names = setup.optimizer.groups[pattern]
        size = f"{len(names)} variables, {_parameters(setup.network, names):,} parameters"
        lines.append(f"Rate x{multiplier:g}: {pattern} ({size})")
    return lines


def _parameters(network: Network, names: Iterable[str]) -> int:
    return sum(math.prod(network.weights[name].shape) for name in names)


def _shortest_prefixes(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Shortens each name as far as it stays apart from all of `others`."""
    taken = {prefix for name in others for prefix in _prefixes(name)}
    shortest = []
    for name in names:
        free = [prefix for prefix in _prefixes(name) if prefix not in taken]
        shortest.append(free[0])
    return list(dict.fromkeys(shortest))


def _prefixes(name: str) -> list[str]:
    """For stem/conv/kernel: stem/, stem/conv/ and stem/conv/kernel."""
    return [name[: boundary.end()] for boundary in re.finditer("/|$", name)]
