"""Each model's tower, in the form that a GPU would get, as far as a CPU can check it."""

import re

import pytest
import tensorflow as tf

from tests.towers import tiny_task, trace_tower
from tftrain.layers import placement

SRTG = {"model__srtg": True, "model__srtg_gate": True, "model__stem_pool": True}
MODELS = {
    "r2plus1d": ("video", {}),
    "mc3 with SRTG": ("video", {"model__name": "mc3", **SRTG}),
    "r3d with boxes": ("action", {"train__recompute": "block*"}),
    "resnet": ("reid", {"model__name": "resnet", "model__depth": 10, "train__losses": ""}),
    "small_cnn": ("image", {}),
    "3dssd": ("lidar", {"model__name": "3dssd", "data__points": 1024}),
    "pointnet": ("points", {"model__name": "pointnet"}),
    "pointnet2": ("points", {"model__name": "pointnet2"}),
}


@pytest.mark.parametrize("model", MODELS)
def test_the_gpu_form_lowers_to_xla_with_no_host_callback(monkeypatch, model):
    """In bfloat16, which rules out more than float32. That is compiled on simulated GPUs."""
    monkeypatch.setattr(placement, "on_cpu", lambda: False)
    tf.config.experimental.enable_op_determinism()  # As the small recipes do. It rules out more.
    name, keys = MODELS[model]
    task = tiny_task(name, model__width=2, train__precision="bfloat16", train__xla=True, **keys)
    traced, arguments = trace_tower(task)
    compiled = tf.function(traced.function, jit_compile=True, autograph=False)
    hlo = compiled.experimental_get_compiler_ir(*arguments)(stage="hlo")
    assert re.search(r"= bf16\S+ (convolution|dot)\(", hlo)
    assert not re.search(r"custom-call|infeed|outfeed| send\(| recv\(", hlo)
