"""Reads whatever `init.weights` names."""

from typing import Any

from tftrain.config.rules import local_path
from tftrain.errors import InputError
from tftrain.rundir import checkpoint
from tftrain.rundir.checkpoint import DamagedCheckpointError
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore


def read_weights(source: str) -> dict[str, Any]:
    """Returns arrays under tftrain's names. A run gives its latest checkpoint."""
    path = local_path(source, "init.weights")
    try:
        if (path / "meta.json").is_file():
            return checkpoint.read(path).inference_weights()
        if RunDir(path).exists():
            return CheckpointStore(RunDir(path)).read().inference_weights()
    except DamagedCheckpointError as error:
        raise InputError(f"init.weights: {error}") from None
    raise InputError(f"init.weights is {source}, which is neither a run nor a checkpoint's folder.")
