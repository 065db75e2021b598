"""`train.eager`, and what code that needs it is told without it."""

import re
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toy
from tests.configs import make_config
from tests.graph import keras_judge as judge
from tests.graph.test_evaluator import evaluator_of
from tests.steps import make_setup, steps_of, worked_task
from tftrain import InputError
from tftrain.engine.training.plan import describe_plan
from tftrain.tasks.common import each_view


class Watching(keras.layers.Dense):
    """Notes each input's values and its own thread, as a breakpoint would show them."""

    def __init__(self, seen):
        super().__init__(1)
        self.note = seen.append  # Keras would copy the list itself.

    @tf.function
    def call(self, x):
        self.note((x.numpy().ravel().tolist(), threading.current_thread()))
        return super().call(x)


@pytest.mark.parametrize("keys", [{}, {"train__steps_per_call": 2, "train__xla": True}])
def test_a_layer_runs_in_python_for_every_tower_of_every_step(keys):
    seen = []
    keys = keys | {"train__eager": True, "train__steps": 3}
    setup = make_setup(worked_task([1, 2, 3, 4], lambda: [Watching(seen)], **keys), devices=2)
    here = threading.current_thread()
    assert seen == [([1, 2], here)]  # The set-up tries the first tower.
    assert "eager" in describe_plan(setup)
    steps_of(setup)
    assert seen[1:] == [([1, 2], here), ([3, 4], here)] * 3
    assert not tf.config.functions_run_eagerly()


def test_a_layer_runs_in_python_in_evaluation():
    seen = []
    task = worked_task([1, 2, 3, 4], lambda: [Watching(seen)], train__eager=True)
    with evaluator_of(task, devices=2) as (evaluator, checkpoint):
        evaluator(checkpoint)
    assert [values for values, _ in seen] == [[1, 2], [3, 4]]


def test_each_view_runs_in_python():
    views = tf.reshape(tf.range(12.0), (2, 3, 2))
    np.testing.assert_array_equal(each_view(lambda view: 2 * view.numpy(), views), 2 * views)


def test_the_switch_of_tensorflow_asks_for_it_too():
    seen = []
    tf.config.run_functions_eagerly(run_eagerly=True)
    try:
        steps_of(make_setup(worked_task([1, 2], lambda: [Watching(seen)]), devices=2))
    finally:
        tf.config.run_functions_eagerly(run_eagerly=False)
    assert [values for values, _ in seen[-2:]] == [[1], [2]]


@pytest.mark.parametrize(
    "keys", [{"bn__momentum": 0.5}, {"bn__sync": True, "train__tower_size": 8}]
)
def test_the_results_are_those_of_the_graph(keys):
    def setup(eager):
        config = make_config(train__steps=3, train__eager=eager, **keys)
        return make_setup(toy.Toy(config), devices=2)

    assert not judge.beyond(1e-5, judge.between(setup(eager=True), setup(eager=False)))


def test_towers_that_give_different_losses_are_refused():
    class Wavering(toy.Worked):
        def losses(self, model, batch):
            losses, _ = super().losses(model, batch)
            return losses, {"large": 1.0} if batch["x"][0, 0] > 1 else {}

    task = Wavering(worked_task([1, 2], train__eager=True).config, [1, 2], lambda: [toy.weight()])
    with pytest.raises(InputError, match="two differ in metric/large"):
        steps_of(make_setup(task))


@pytest.mark.parametrize(
    "wants_a_value",
    [
        lambda x: x.numpy(),
        lambda x: x if x[0, 0] > 0 else -x,
        lambda x: x * float(x[0, 0]),
        lambda x: x * np.sum(x),
    ],
)
def test_traced_code_that_wants_a_value_is_shown_its_line_and_the_key(wants_a_value):
    def make_layers():
        return [toy.weight(), keras.layers.Lambda(wants_a_value, output_shape=(1,))]

    line = re.escape(f"{__file__}, line {wants_a_value.__code__.co_firstlineno},")
    with pytest.raises(InputError, match=f"^{line} needs a tensor's value.*train.eager=true"):
        make_setup(worked_task([1, 2], make_layers))
