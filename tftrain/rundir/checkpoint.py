"""One checkpoint: a TensorFlow bundle under flat names, and meta.json, which is written last."""

import contextlib
import dataclasses
import hashlib
import re
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tftrain.errors import RunError
from tftrain.rundir import files
from tftrain.rundir.run import META_FILE

T = TypeVar("T")
Values = Mapping[str, Any]  # Arrays or host tensors, by name.

# Three sections of a checkpoint, in each of which a weight's name follows the prefix.
MODEL = "model/"  # The weights as training has left them.
AVERAGE = "average/"  # Their moving average, with `train.ema`.
PRECISE = "precise_bn/"  # Batch-norm statistics that were estimated anew for an evaluation.

STATE_FILE = "checkpoint"  # TensorFlow's own, which names the bundle.


class DamagedCheckpointError(RunError):
    """A checkpoint is cut short, altered or gone."""


def section(values: Mapping[str, T], prefix: str) -> dict[str, T]:
    """Returns the values whose names start with `prefix`, under the rest of their names."""
    return {
        name.removeprefix(prefix): value
        for name, value in values.items()
        if name.startswith(prefix)
    }


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A run's whole state after a step, in memory. `meta` is what meta.json holds."""

    step: int
    values: Values
    meta: dict[str, Any] = dataclasses.field(default_factory=dict)

    def section(self, prefix: str) -> dict[str, Any]:
        """Returns the values of one section, such as `MODEL`, without its prefix."""
        return section(self.values, prefix)

    def inference_weights(self) -> dict[str, Any]:
        """Returns the model's weights, overlaid with any average and precise statistics."""
        return self.section(MODEL) | self.section(AVERAGE) | self.section(PRECISE)


def write(folder: Path, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint, or replaces the one in `folder` atomically.

    No portable call swaps two folders. So each bundle has a name of its own, and replacing
    meta.json, which holds that name, is the swap.
    """
    prefix = f"variables-{uuid.uuid4().hex[:8]}" if folder.exists() else "variables"
    names = sorted(checkpoint.values)
    with files.writing(folder, tf.errors.OpError), tf.device("CPU:0"):
        folder.mkdir(parents=True, exist_ok=True)
        tf.raw_ops.SaveV2(
            prefix=str(folder / prefix),
            tensor_names=names,
            shape_and_slices=[""] * len(names),
            tensors=[checkpoint.values[name] for name in names],
        )
        meta = checkpoint.meta | {"step": checkpoint.step, "prefix": prefix}
        _checksum_file(folder, prefix).write_bytes(_checksum(meta))
        for path in folder.glob(f"{prefix}.*"):
            files.sync(path)
        # With this file, TensorFlow's own tools take the folder as the checkpoint's path.
        files.replace_text(folder / STATE_FILE, f'model_checkpoint_path: "{prefix}"\n')
        files.write_versioned(folder / META_FILE, meta)
        # The bundle that was replaced can go, and any that a killed write left.
        for path in folder.glob("variables*"):
            if not path.name.startswith(f"{prefix}."):
                path.unlink()


def read_meta(folder: Path) -> dict[str, Any]:
    """Reads a checkpoint's meta.json alone, or raises `DamagedCheckpointError`."""
    path = folder / META_FILE
    try:
        meta = files.read_versioned(path)
        _check_meta(folder, meta)
    except (FileNotFoundError, ValueError) as error:
        raise DamagedCheckpointError(f"{path} cannot be read: {error}") from None
    return meta


def read(folder: Path) -> Checkpoint:
    """Reads every value, which also tests it against its checksum."""
    return _read(folder, np.asarray)


def verify(folder: Path) -> None:
    """Raises if `read` would, but holds only one value in memory at a time."""
    _read(folder, lambda value: None)


def _read(folder: Path, keep: Callable[[Any], Any]) -> Checkpoint:
    while True:
        meta = read_meta(folder)
        try:
            return Checkpoint(meta["step"], _read_bundle(folder, meta["prefix"], keep), meta)
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            if read_meta(folder) == meta:  # Otherwise it was replaced meanwhile: read the new one.
                reason = str(error).splitlines()[0]
                raise DamagedCheckpointError(f"{folder} is damaged: {reason}") from None


def _check_meta(folder: Path, meta: dict[str, Any]) -> None:
    """Raises a ValueError if the fields are not those that were written."""
    step = meta.get("step")
    prefix = meta.get("prefix")
    if not isinstance(step, int) or not re.fullmatch(r"variables(-\w+)?", str(prefix)):
        raise ValueError("it lacks step or prefix")
    # Checkpoints of earlier releases have no checksum, but most say their step twice.
    is_numbered = folder.parent.name == "checkpoints" and folder.name.isdecimal()
    if is_numbered and step != int(folder.name):
        raise ValueError(f"it says step {step}, and its folder says {int(folder.name)}")
    if meta.get("record", meta).get("step") != step:
        raise ValueError(f"it says step {step}, and its record does not")
    with contextlib.suppress(FileNotFoundError):
        if _checksum_file(folder, str(prefix)).read_bytes() != _checksum(meta):
            raise ValueError("it does not match its checksum")


def _checksum_file(folder: Path, prefix: str) -> Path:
    """It is named after the bundle, so that replacing meta.json swaps it too."""
    return folder / f"{prefix}.meta-sha256"


def _checksum(meta: dict[str, Any]) -> bytes:
    return hashlib.sha256(files.to_json(meta).encode()).hexdigest().encode()


def _read_bundle(folder: Path, prefix: str, keep: Callable[[Any], Any]) -> Values:
    with files.without_wildcards(folder) as plain_folder:
        reader = tf.train.load_checkpoint(str(plain_folder / prefix))
        names = reader.get_variable_to_shape_map()
        return {name: keep(reader.get_tensor(name)) for name in names}
