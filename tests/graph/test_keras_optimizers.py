"""Keras's optimizers and schedules inside our step, against `model.fit`."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tftrain
from tests import toy
from tests.configs import make_config
from tests.steps import make_setup, take_steps
from tftrain.config.engine_keys import FUSED_RULES, KERAS_RULES
from tftrain.weights.names import named_weights

STEPS = 5
ROWS = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
optimizers = keras.optimizers
WRAPPERS = {"Optimizer", "LossScaleOptimizer", "MultiOptimizer"}
CLASSES = {
    name
    for name, value in vars(optimizers).items()
    if inspect.isclass(value) and issubclass(value, keras.Optimizer)
}


def decay(rate=0.1):
    return optimizers.schedules.ExponentialDecay(rate, decay_steps=2, decay_rate=0.5)


def without_decay_on_biases():
    optimizer = optimizers.AdamW(0.05, weight_decay=0.5, amsgrad=True, clipvalue=0.1)
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


def every_class():
    """Each rule takes one branch of the model, since a trace for each would take a minute."""
    rules = {f"{name}_.*": getattr(optimizers, name)(0.05) for name in CLASSES - WRAPPERS}
    options = {
        "clipped": optimizers.SGD(0.1, momentum=0.9, global_clipnorm=0.05),
        "scheduled": optimizers.RMSprop(decay(), centered=True, clipnorm=0.1),
        "accumulated": optimizers.Adam(0.05, gradient_accumulation_steps=2),
        "averaged": optimizers.SGD(0.1, use_ema=True, ema_momentum=0.5, ema_overwrite_frequency=3),
        "decayed": without_decay_on_biases(),
    }
    rules |= {f"{name}_.*": rule for name, rule in options.items()}
    return optimizers.MultiOptimizer(optimizers.OptimizerMap(optimizers.SGD(0.0), rules))


def scaled():
    return optimizers.LossScaleOptimizer(optimizers.Adam(decay()))


def with_fixed_scale(learning_rate):
    return optimizers.SGD(learning_rate, loss_scale_factor=64.0, clipnorm=0.2, weight_decay=0.3)


def fixed_rate():
    return optimizers.SGD(0.5)


def with_average(learning_rate):
    return optimizers.SGD(learning_rate, use_ema=True)


def branched_model(names):
    keras.utils.set_random_seed(0)
    inputs = keras.Input(ROWS.shape[1:])
    branches = [keras.layers.Dense(2, "tanh", name=f"{name}_branch")(inputs) for name in names]
    limited = keras.layers.Dense(2, kernel_constraint=keras.constraints.MaxNorm(0.3), name="max")
    return keras.Model(inputs, keras.layers.Add()([*branches, limited(inputs)]))


class Squares(toy.Worked):
    """Brings the outputs to 1."""

    def build_model(self):
        return branched_model(self.layers)

    def losses(self, model, batch):
        return {"error": tf.reduce_mean((model(batch["x"], training=True) - 1) ** 2)}, {}


def make_task(branches=("only",), **keys):
    sizes = {"train__steps": STEPS, "train__batch_size": 8, "train__clip_norm": 0}
    return Squares(make_config(**sizes | keys), ROWS, branches)


def assert_as_fit(optimizer, branches=("only",), **keys):
    """Two devices with a tower each must do what `fit` does with the whole batch."""
    model = branched_model(branches)
    initial = {name: weight.numpy() for name, weight in named_weights(model).items()}
    model.compile(optimizer, "mse")
    # Built inside `fit`'s graph, ScheduleFreeAdamW loses its copy of the weights and zeroes them.
    optimizer.build(model.trainable_variables)
    model.fit(ROWS, np.ones((8, 2)), batch_size=8, epochs=STEPS, shuffle=False, verbose=0)
    state = take_steps(make_task(branches, **keys), devices=2)[-1].state
    for name, weight in named_weights(model).items():
        ours = state.get(f"average/{name}", state[f"model/{name}"])
        assert_allclose(ours, weight.numpy(), atol=1e-5, err_msg=name)
    for kernel in (f"{branch}_branch/kernel" for branch in branches):
        assert np.abs(state[f"model/{kernel}"] - initial[kernel]).max() > 1e-4, kernel


def test_every_optimizer_matches_fit():
    options = ["clipped", "scheduled", "accumulated", "averaged", "decayed"]
    name = f"{__name__}:every_class"
    branches = [*sorted(CLASSES - WRAPPERS), *options]
    assert_as_fit(every_class(), branches, optimizer__name=name, optimizer__lr=1)


def test_every_optimizer_has_a_name():
    built_in = {"SGD", "Adam", "AdamW", "Lamb"}
    assert set(KERAS_RULES.values()) == CLASSES - WRAPPERS - built_in
    assert {name.lower() for name in built_in} <= set(FUSED_RULES)


def test_a_wrapped_optimizer_keeps_its_schedule():
    assert_as_fit(scaled(), optimizer__name=f"{__name__}:scaled")


def test_a_fixed_loss_scale_changes_nothing():
    assert_as_fit(with_fixed_scale(0.1), optimizer__name=f"{__name__}:with_fixed_scale")


def test_the_config_gives_arguments_decay_and_a_schedule():
    reference = optimizers.RMSprop(decay(0.05), rho=0.5, weight_decay=0.4)
    reference.exclude_from_weight_decay(var_names=["bias"])
    assert_as_fit(
        reference,
        optimizer__name="rmsprop",
        optimizer__arguments="rho=0.5",
        optimizer__weight_decay=0.4,
        schedule__name="keras.optimizers.schedules:ExponentialDecay",
        schedule__arguments="initial_learning_rate=0.05, decay_steps=2, decay_rate=0.5",
    )


def test_a_keras_schedule_serves_a_built_in_rule_under_a_warm_up():
    task = make_task(
        train__steps=3000,
        schedule__name="keras.optimizers.schedules:PiecewiseConstantDecay",
        schedule__arguments="boundaries=[999, 2000], values=[1.0, 0.5, 0.25]",
        schedule__warmup=4,
    )
    rates = make_setup(task).schedule.learning_rate([0, 3, 999, 1000, 2000, 2001])
    assert rates.tolist() == [0.25, 1, 1, 0.5, 0.5, 0.25]


def test_a_weight_that_no_loss_reaches_is_not_decayed():
    class Partial(Squares):
        def losses(self, model, batch):
            return {"mean": tf.reduce_mean(model.get_layer("max")(batch["x"]))}, {}

    config = make_task(optimizer__name="lion", optimizer__weight_decay=0.5).config
    first, *_, last = take_steps(Partial(config, ROWS, ["only"]))
    assert (first.state["model/only_branch/kernel"] == last.state["model/only_branch/kernel"]).all()
    assert (first.state["model/max/bias"] != last.state["model/max/bias"]).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer__name": "RMSProp"}, "nadam, rmsprop, .* module:function, not"),
        ({"optimizer__arguments": "rho=0.5"}, "no effect on the built-in sgd"),
        ({"optimizer__name": "lion", "optimizer__arguments": "rho=0.5"}, "rho.*optimizer.argum"),
        ({"optimizer__name": "lion", "optimizer__arguments": "0.5"}, "as NAME=VALUE"),
        ({"optimizer__name": "lion", "optimizer__arguments": "a=true"}, "as in Python"),
        ({"optimizer__name": "lion", "optimizer__arguments": "a=1)(b=2"}, "as NAME=VALUE"),
        ({"optimizer__name": "lion", "optimizer__lr_multipliers": "max=2"}, "MultiOptimizer"),
        ({"optimizer__name": "keras.optimizers:Adan"}, "Did you mean Adam"),
        ({"optimizer__name": "builtins:object"}, "must return a Keras optimizer"),
        ({"optimizer__name": f"{__name__}:fixed_rate"}, "rate 0.5, and optimizer.lr is 0.1"),
        ({"optimizer__name": f"{__name__}:every_class"}, "Set optimizer.lr=1"),
        ({"optimizer__name": f"{__name__}:with_average", "train__ema": 0.9}, "both keep an av"),
        ({"optimizer__name": f"{__name__}:scaled", "schedule__name": "cosine"}, "own schedule"),
        ({"schedule__arguments": "a=1"}, "no effect with schedule.name=constant"),
        ({"schedule__name": "builtins:float"}, "returned float"),
        ({"schedule__name": "keras.optimizers.schedules:CosineDecay"}, "decay_steps"),
    ],
)
def test_what_cannot_apply_is_refused(keys, message):
    with pytest.raises(tftrain.InputError, match=message):
        make_setup(make_task(**keys))
