"""What is refused, or warned of, when a task's tower is first traced."""

import keras
import pytest
import tensorflow as tf

from tests import toy
from tests.configs import make_config
from tests.steps import make_setup, worked_task
from tftrain import InputError, Split


def task_with(losses):
    """Returns the toy task, with `losses(model, x)` in place of its own."""

    class Changed(toy.Toy):
        def losses(self, model, batch):
            return losses(model, batch["x"])

    return Changed(make_config(train__losses="main"))


def test_a_variable_outside_the_model_is_refused():
    scale = tf.Variable(1.0, name="scale")
    task = task_with(lambda model, x: ({"main": scale * tf.reduce_mean(model(x))}, {}))
    with pytest.raises(InputError, match=r"outside its model \(scale"):
        make_setup(task)


@pytest.mark.parametrize(
    ("losses", "message"),
    [
        (lambda model, x: tf.reduce_mean(model(x)), "must return two dicts"),
        (lambda model, x: ({"main": model(x)}, {}), r"'main' the shape \(4, 3\)"),
        (lambda model, x: ({"main": tf.reduce_mean(x)}, {}), "No selected loss depends on a"),
    ],
)
def test_losses_that_cannot_train_are_refused(losses, message):
    with pytest.raises(InputError, match=message):
        make_setup(task_with(losses))


def test_weights_that_no_loss_reaches_are_named(capsys):
    def losses(model, x):
        return {"main": tf.reduce_mean(model.get_layer("body")(x))}, {}

    make_setup(task_with(losses))
    unreached = "norm/gamma, norm/beta, head/kernel, head/bias"
    assert f"No selected loss depends on {unreached}." in capsys.readouterr().out


def test_a_draw_from_tf_random_gets_a_warning(capsys):
    def losses(model, x):
        return {"main": tf.reduce_mean(model(x + tf.random.uniform(())))}, {}

    make_setup(task_with(losses))
    assert "draws from tf.random (RandomUniform)" in capsys.readouterr().out


def test_stock_max_pooling_is_refused_where_xla_would_fail():
    def layers():
        return [toy.weight(), keras.layers.RepeatVector(2), keras.layers.MaxPooling1D(2)]

    with pytest.raises(InputError, match=r"train\.xla=false"):
        make_setup(worked_task([1, 2], layers, train__xla=True))


class Pairs(Split):
    def __len__(self):
        return 16

    def load(self, index, rng):
        return 1.0, 0


@pytest.mark.parametrize(
    ("make_split", "message"),
    [(Pairs, "Pairs.load returned a tuple"), (lambda: tf.data.Dataset.range(16), "use api.fit")],
)
def test_data_in_the_forms_of_keras_is_refused_with_the_fix(make_split, message):
    task = toy.Toy(make_config())
    task.open_split = lambda name: make_split()
    with pytest.raises(InputError, match=message):
        make_setup(task)
