"""The lines that open a run's log: devices, towers, data, parameters and arithmetic."""

import math
import re
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tftrain.config.rules import lr_multipliers
from tftrain.engine.step.tower import BACKWARD
from tftrain.engine.training.setup import TrainingSetup
from tftrain.errors import abbreviate


def describe_plan(parts: TrainingSetup) -> str:
    config, cluster, description = parts.config, parts.cluster, parts.description
    train, weights = config.train, parts.network.weights

    def size(names: Iterable[str]) -> int:
        return sum(math.prod(weights[name].shape) for name in names)

    hosts = f" on each of {cluster.size} workers" if cluster.size > 1 else ""
    modes = [train.precision] + ["XLA"] * train.xla + ["deterministic"] * train.deterministic
    counts = [f"{split['examples']:,} {name}" for name, split in description.splits.items()]
    count = len(description.classes)
    classes = f", {count:,} class{'es' * (count > 1)}" if count else ""
    work = multiply_adds(parts.traced_tower.graph) // train.tower_size
    lines = [
        f"Devices: {cluster.devices.count} {cluster.devices.kind}{hosts} ({', '.join(modes)})",
        f"Step: {train.batch_size} examples in {parts.towers.loader.towers} towers of "
        f"{train.tower_size}; {description.steps:,} steps, "
        f"{parts.schedule.epoch(description.steps):.1f} epochs",
        _describe_rate(parts),
        f"Data: {' and '.join(counts)} examples{classes}",
        f"Model: {size(parts.network.trained):,} trainable and "
        f"{size(weights) - size(parts.changing):,} frozen parameters; "
        f"{work:,} multiply-adds per example",
    ]
    moving = {*parts.changing, *parts.network.constants}
    frozen = [name for name in weights if name not in moving]
    if frozen:
        lines.append(f"Frozen: {abbreviate(_shortest_prefixes(frozen, parts.changing), 12)}")
    for pattern, factor in lr_multipliers(config).items():
        names = parts.optimizer.groups[pattern]
        lines.append(
            f"Rate x{factor:g}: {pattern} ({len(names)} variables, {size(names):,} parameters)"
        )
    return "\n".join(filter(None, [*lines, parts.schedule.describe()]))


def _describe_rate(parts: TrainingSetup) -> str:
    config, last = parts.config, parts.schedule.steps - 1
    steps = np.unique(np.linspace(0, last, 5).astype(int))
    rates = zip(parts.schedule.learning_rate(steps), steps, strict=True)
    samples = ", ".join(f"{rate:.3g} at step {step + 1:,}" for rate, step in rates)
    return f"Schedule: {config.optimizer.name}, {config.schedule.name}; {samples}"


def _shortest_prefixes(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Shortens each name as far as it stays apart from all of `others`."""

    def prefixes(name: str) -> list[str]:
        return [name[: found.end()] for found in re.finditer("/|$", name)]

    taken = {prefix for name in others for prefix in prefixes(name)}
    return list(dict.fromkeys(next(x for x in prefixes(name) if x not in taken) for name in names))


def multiply_adds(graph: tf.Graph) -> int:
    """Counts the forward pass's convolutions and matrix products, outside any loop."""
    total = 0
    for op in graph.get_operations():
        is_backward = op.name.startswith((BACKWARD, "gradient_tape/"))
        if is_backward or not op.outputs or len(op.inputs) != 2:
            continue
        shapes = [op.outputs[0].shape, op.inputs[1].shape]
        if not all(shape.is_fully_defined() for shape in shapes):
            continue
        outputs, kernel = shapes[0].num_elements(), shapes[1]
        if op.type in ("Conv2D", "Conv3D"):
            total += outputs * math.prod(kernel[:-1])
        elif op.type == "DepthwiseConv2dNative":
            total += outputs * math.prod(kernel[:2])
        elif op.type in ("MatMul", "BatchMatMulV2", "BatchMatMulV3"):
            transposed = op.get_attr("transpose_b" if op.type == "MatMul" else "adj_y")
            total += outputs * kernel[-1 if transposed else -2]
    return total
