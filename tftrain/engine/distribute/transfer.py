"""Copies batches from the host to the devices, ahead of their use."""

import collections
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from tftrain.task import Tensors

_KEPT_ON_HOST = (tf.int32, tf.string)  # TensorFlow keeps these in host memory even for a GPU.


class Copier:
    """Keeps the next few batches on their way to the devices, on a thread of its own.

    A copy starts only when the GPU has done the work that was queued before it. So all arrays of
    all devices go in one call, where they wait side by side and not one after another.

    Args:
        next_on_host: returns the next batch's arrays for each device.
        devices: the devices' names.
        spec: the shapes and types of what `next_on_host` returns.
        ahead: how many batches to copy before they are asked for.
    """

    def __init__(
        self,
        next_on_host: Callable[[], list[Tensors]],
        devices: list[str],
        spec: list[dict[str, tf.TensorSpec]],
        ahead: int,
    ) -> None:
        self._next_on_host = next_on_host
        self._devices = devices
        self._copy = tf.function(self._to_devices, [spec], autograph=False)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="copier")
        self._copies = collections.deque(self._thread.submit(self._next) for _ in range(ahead))

    def __call__(self) -> list[Tensors]:
        """Returns the next batch, on the devices, or raises what loading or copying it raised."""
        batch = self._copies.popleft().result()
        self._copies.append(self._thread.submit(self._next))
        return batch

    def close(self) -> None:
        """Waits for the copy that is under way, and starts no other."""
        self._thread.shutdown(cancel_futures=True)

    def _next(self) -> list[Tensors]:
        return self._copy(self._next_on_host())

    def _to_devices(self, batch: list[Tensors]) -> list[Tensors]:
        copies = []
        for device, arrays in zip(self._devices, batch, strict=True):
            with tf.device(device):
                copies.append(tf.nest.map_structure(_copy_if_possible, arrays))
        return copies


def _copy_if_possible(tensor: tf.Tensor) -> tf.Tensor:
    return tensor if tensor.dtype in _KEPT_ON_HOST else tf.identity(tensor)
