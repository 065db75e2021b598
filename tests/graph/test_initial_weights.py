"""Training frees the model's own copy of the weights, unless a user could miss it."""

import keras
import pytest
from numpy.testing import assert_array_equal

from tests.configs import make_config
from tests.steps import make_setup
from tftrain.engine.training.resume import fresh_start
from tftrain.rundir.checkpoint import MODEL
from tftrain.tasks import make_task
from tftrain.tasks.image import ImageTask


def flattening_network(input_shape):
    layers = [keras.Input(input_shape), keras.layers.Flatten(), keras.layers.Dense(6)]
    return keras.Sequential(layers)


class Subclass(ImageTask):
    pass


def test_the_state_takes_the_place_of_our_own_models_weights():
    setup = make_setup(make_task(make_config("image/small")))
    initial = setup.network.initial_weights()
    state = setup.make_state(fresh_start(setup).values).snapshot()
    for name in setup.network.trained:
        assert setup.network.weights[name].numpy().size == 0
        assert_array_equal(state[MODEL + name], initial[name])


@pytest.mark.parametrize(
    "users_task",
    [
        lambda: make_task(make_config("image/small", model__name=f"{__name__}:flattening_network")),
        lambda: make_task(make_config("image/small", task=f"{__name__}:Subclass")),
        lambda: ImageTask(make_config("image/small")),
    ],
    ids=["network", "subclass", "instance"],
)
def test_a_model_that_a_user_may_hold_keeps_its_weights(users_task):
    setup = make_setup(users_task())
    initial = setup.network.initial_weights()
    setup.make_state(fresh_start(setup).values)
    for name, value in setup.network.initial_weights().items():
        assert_array_equal(value, initial[name])
