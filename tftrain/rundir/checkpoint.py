"""One checkpoint: a TensorFlow bundle under flat names, and meta.json, which is written last."""

import contextlib
import dataclasses
import glob
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tftrain.errors import RunError
from tftrain.rundir import files

Values = Mapping[str, Any]  # Arrays or host tensors, by name.

MODEL, AVERAGE, PRECISE = "model/", "average/", "precise_bn/"


class DamagedCheckpointError(RunError):
    """A checkpoint is cut short, altered or gone."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    step: int
    values: Values
    meta: dict[str, Any] = dataclasses.field(default_factory=dict)

    def section(self, prefix: str) -> dict[str, Any]:
        values = self.values.items()
        return {key.removeprefix(prefix): value for key, value in values if key.startswith(prefix)}

    def inference_weights(self) -> dict[str, Any]:
        """The model's weights, with their average and precise statistics if the run has them."""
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
        for path in folder.glob(f"{prefix}.*"):
            files.sync(path)
        # With this file, TensorFlow's own tools take the folder as the checkpoint's path.
        files.replace_text(folder / "checkpoint", f'model_checkpoint_path: "{prefix}"\n')
        meta = checkpoint.meta | {"step": checkpoint.step, "prefix": prefix}
        files.write_versioned(folder / "meta.json", meta)
        for path in folder.glob("variables*"):
            if not path.name.startswith(f"{prefix}."):
                path.unlink()


def read_meta(folder: Path) -> dict[str, Any]:
    try:
        meta = files.read_versioned(folder / "meta.json")
        if not {"step", "prefix"} <= set(meta):
            raise ValueError("it lacks step or prefix")
    except (FileNotFoundError, ValueError) as error:
        raise DamagedCheckpointError(f"{folder / 'meta.json'} cannot be read: {error}") from None
    return meta


def read(folder: Path) -> Checkpoint:
    """Reads every value, which also tests it against its checksum."""
    while True:
        meta = read_meta(folder)
        try:
            with _without_wildcards(folder) as plain:
                reader = tf.train.load_checkpoint(str(plain / meta["prefix"]))
                names = reader.get_variable_to_shape_map()
                values = {name: np.asarray(reader.get_tensor(name)) for name in names}
            return Checkpoint(meta["step"], values, meta)
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            if read_meta(folder) == meta:  # Otherwise it was replaced meanwhile: read the new one.
                reason = str(error).splitlines()[0]
                raise DamagedCheckpointError(f"{folder} is damaged: {reason}") from None


@contextlib.contextmanager
def _without_wildcards(folder: Path) -> Iterator[Path]:
    """TensorFlow's reader takes its path as a pattern, and would not find runs/[a]/."""
    if glob.escape(str(folder)) == str(folder):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch) / "checkpoint"
        link.symlink_to(folder.absolute())
        yield link
