"""Whether a GPU has a kernel for all that runs on it without XLA."""

import pytest
import tensorflow as tf

from simulation.kernel_registry import missing_kernels
from tests import toy
from tests.configs import make_config
from tests.steps import make_setup, make_step
from tests.towers import TASK_NAMES, tiny_task, trace_tower
from tftrain.layers import placement

pytestmark = pytest.mark.skipif(
    not tf.test.is_built_with_cuda(), reason="needs a CUDA build of TensorFlow"
)


@pytest.mark.parametrize(
    ("dtype", "compiled", "expected"),
    [
        (tf.float32, False, set()),
        (tf.uint8, False, {"Pack(uint8) on GPU"}),
        (tf.uint8, True, set()),
    ],
)
def test_the_check_looks_into_loops_and_compiled_functions(dtype, compiled, expected):
    @tf.function(jit_compile=compiled, autograph=False)
    def stack_in_a_loop(x):
        return tf.while_loop(lambda _: True, lambda y: [tf.stack([y, y])[0]], [x])

    caller = tf.function(lambda x: stack_in_a_loop(x), autograph=False)
    graph = caller.get_concrete_function(tf.TensorSpec([2], dtype)).graph
    assert missing_kernels(graph) == expected


@pytest.mark.parametrize("name", TASK_NAMES)
def test_each_tasks_tower_has_its_kernels(monkeypatch, name):
    monkeypatch.setattr(placement, "on_cpu", lambda: False)
    traced, _ = trace_tower(tiny_task(name, model__width=2, train__xla=False))
    assert missing_kernels(traced.graph) == set()


@pytest.mark.parametrize(
    "keys",
    [
        {"optimizer__name": "sgd", "optimizer__weight_decay": 0.1, "train__precision": "float16"},
        {"optimizer__name": "sgdw", "optimizer__lr_in_velocity": True, "train__ema": 0.9},
        {"optimizer__name": "adamw", "train__precision": "bfloat16"},
        {"optimizer__name": "lamb", "train__deterministic": False},
    ],
    ids=lambda keys: keys["optimizer__name"],
)
def test_the_step_around_the_tower_has_its_kernels(keys):
    step, _ = make_step(make_setup(toy.Toy(make_config(**keys)), devices=2))
    assert missing_kernels(step._graphs.several.get_concrete_function().graph) == set()
