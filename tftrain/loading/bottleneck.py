"""Says which stage of the input is slow, and which key to change."""

import numpy as np
from ml_collections import ConfigDict


def input_bottleneck_message(waiting: float, loader_seconds: np.ndarray, data: ConfigDict) -> str:
    """`waiting` is a share of the time. `loader_seconds` are as `data.stages.now` has them."""
    total, on_core, reading = loader_seconds.tolist()
    is_reading = reading > total / 2
    stage = "reading and decoding files" if is_reading else "augmenting, and the rest of Split.load"
    remedies = []
    if is_reading and "cache_gb" in data:
        verb = "If this is past the first epoch, raise" if data.cache_gb else "Set"
        remedies.append(f"{verb} data.cache_gb, to decode each file only once.")
    if on_core < total / 2:
        remedies.append(
            f"The loaders are on a core only {on_core / total:.0%} of their time. If they wait for "
            "a disk or a network, raise data.threads; if for Python's lock, set data.processes."
        )
    else:
        lighter = "store smaller files" if is_reading else "augment less, or lower data.resize"
        remedies.append(f"Give them more cores (data.threads or data.processes), or {lighter}.")
    share = (reading if is_reading else total - reading) / total
    return (
        f"Loading examples is the limit: the devices wait for input {waiting:.0%} of the time, and "
        f"{share:.0%} of the loaders' time goes to {stage}. {' '.join(remedies)}"
    )
