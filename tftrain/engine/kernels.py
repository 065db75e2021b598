"""The choices of kernel that TensorFlow makes for a whole process: determinism and TF32."""

import tensorflow as tf
from ml_collections import ConfigDict

_FIRST_CAPABILITY_WITH_TF32 = (8, 0)

_has_turned_tf32_off = False


def choose_kernels(config: ConfigDict) -> None:
    """Applies `train.deterministic` and `train.tf32`. It undoes nothing that the program chose."""
    global _has_turned_tf32_off
    if config.train.deterministic:
        tf.config.experimental.enable_op_determinism()
    if _has_turned_tf32_off:
        tf.config.experimental.enable_tensor_float_32_execution(enabled=True)
    is_on = tf.config.experimental.tensor_float_32_execution_enabled()
    _has_turned_tf32_off = is_on and not config.train.tf32
    if _has_turned_tf32_off:
        tf.config.experimental.enable_tensor_float_32_execution(enabled=False)


def uses_tf32() -> bool:
    """Whether a GPU of this process rounds the factors of float32 products to 10 bits."""
    if not tf.config.experimental.tensor_float_32_execution_enabled():
        return False
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    capabilities = [each.get("compute_capability", (0, 0)) for each in details]
    return any(capability >= _FIRST_CAPABILITY_WITH_TF32 for capability in capabilities)
