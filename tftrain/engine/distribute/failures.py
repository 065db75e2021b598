"""Turns the failures of devices into errors that say what to do."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from tftrain.errors import RunError

# A copy to a full GPU fails as an internal error, and cuDNN's autotuning as an unknown one.
_OUT_OF_MEMORY = re.compile(
    r"Dst tensor is not initialized|RESOURCE_EXHAUSTED|OUT_OF_MEMORY|ALLOC_FAILED|[Oo]ut of memory"
)
_NCCL = re.compile(r".*NCCL.*")
_MAX_QUOTED_CHARACTERS = 200


@contextlib.contextmanager
def explained(out_of_memory: str) -> Iterator[None]:
    """Raises a RunError if NCCL fails in the block, or with this message if memory runs out."""
    try:
        yield
    except tf.errors.OpError as error:
        is_exhausted = isinstance(error, tf.errors.ResourceExhaustedError)
        if is_exhausted or _OUT_OF_MEMORY.search(error.message):
            raise RunError(out_of_memory) from error
        if line := _NCCL.search(error.message):
            raise RunError(
                "The GPUs could not exchange their gradients. If another worker has died, start "
                "all workers again to resume. Otherwise run tftrain doctor with NCCL_DEBUG=INFO. "
                f"{quote(line[0])}"
            ) from error
        raise


def quote(message: str) -> str:
    """Returns the start of TensorFlow's message, to end one of ours."""
    first_line = message.strip().partition("\n")[0]
    return f"TensorFlow says: {first_line[:_MAX_QUOTED_CHARACTERS]}"
