"""What layers keep besides their trained weights: copies, seeds, metrics, losses and masks."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops
from numpy.testing import assert_allclose

from tests import toy
from tests.configs import make_config
from tests.graph import keras_judge as judge
from tests.graph.stock_layers import DETERMINISTIC, RANDOM, SideBySide, Use
from tests.graph.test_evaluator import evaluator_of
from tests.steps import make_setup, take_steps, worked_task
from tftrain import InputError
from tftrain.engine.network import Network
from tftrain.weights.names import named_metrics


class Calling(keras.Layer):
    """Runs `function(self, x)`, and holds whatever else it is given."""

    def __init__(self, function, **held):
        super().__init__(name="calling")
        self.function = function
        for name, value in held.items():
            setattr(self, name, value)

    def compute_output_shape(self, input_shape):
        return input_shape

    def call(self, x):
        return self.function(self, x)


def in_a_branch(function):
    return lambda layer, x: tf.cond(x[0, 0] > 0, lambda: function(layer, x), lambda: x)


def test_normalization_uses_the_statistics_that_it_is_given_and_then_its_own_again():
    task = worked_task([1, 2], lambda: [layers.Normalization(name="norm"), toy.weight()])
    network = Network(task, task.config)
    weights = network.initial_weights() | {"norm/mean": [10.0], "norm/variance": [4.0]}
    x = tf.constant([[16.0]])
    with network.scope({name: tf.constant(value) for name, value in weights.items()}):
        assert_allclose(network.model(x), 3)
    assert_allclose(network.model(x), 16)
    network.load(weights)
    assert_allclose(network.model(x), 3)


def test_traced_random_layers_draw_as_eager_ones_do_on_other_devices():
    uses = {name: RANDOM[name] for name in ("Dropout", "RandomFlip", "attention_dropout")}
    uses["unseeded"] = Use("vector", lambda: layers.Lambda(lambda x: keras.random.dropout(x, 0.5)))
    traced = make_setup(SideBySide(uses), devices=2)
    eager = make_setup(SideBySide(uses, train__eager=True))
    assert not judge.beyond(1e-6, judge.between(traced, eager))


def test_each_turn_of_a_loop_and_each_step_draws_other_numbers():
    class Drawing(toy.Worked):
        def losses(self, model, batch):
            def draw(_):
                return keras.random.normal((), seed=model.layers[0].seed_generator)

            draws = [*tf.unstack(tf.map_fn(draw, tf.zeros(3))), draw(0), keras.random.normal(())]
            return super().losses(model, batch)[0], dict(zip("abcde", draws, strict=True))

    config = worked_task([1, 2], train__steps=2, train__tower_size=2).config
    history = take_steps(Drawing(config, [1, 2], lambda: [layers.Dropout(0.5), toy.weight()]))
    draws = {taken.outcome.scalars[f"metric/{name}"] for taken in history for name in "abcde"}
    assert len(draws) == 10


def _block_between_masks():
    """The block takes no mask. Its batch norm finds one on its input, and leaves one behind."""
    norm = layers.BatchNormalization()
    norm.build((None, None, 3))
    block = Calling(lambda layer, x: layer.norm(x), norm=norm)
    embedding = layers.Embedding(5, 3, mask_zero=True)
    return keras.Sequential([embedding, block, layers.GlobalAveragePooling1D()])


@pytest.mark.filterwarnings("ignore:.*does not support masking")
@pytest.mark.parametrize(
    ("uses", "recompute"),
    [
        ({"masked": Use("tokens", _block_between_masks)}, "calling"),
        ({name: DETERMINISTIC[name] for name in ("shared_dense", "shared_spectral")}, "layer"),
    ],
)
def test_recomputed_layers_keep_their_masks_losses_and_assignments(uses, recompute):
    setups = (make_setup(SideBySide(uses, train__recompute=each)) for each in (recompute, ""))
    assert not judge.beyond(1e-6, judge.between(*setups))


def _add_loss(layer, x):
    layer.add_loss(ops.mean(x))
    return x


def _normalize(layer, x):
    return layer.norm(x, training=True)


def _built_norm():
    norm = layers.BatchNormalization(name="norm")
    norm.build((None, 1))
    return norm


@pytest.mark.parametrize(
    ("make_layer", "message"),
    [
        (lambda: Calling(in_a_branch(_add_loss)), r"'calling' \(Calling\) adds a loss"),
        (
            lambda: Calling(in_a_branch(_normalize), norm=_built_norm()),
            r"'norm' \(BatchNormalization\) assigns to 'moving_mean'",
        ),
    ],
)
def test_what_cannot_leave_a_branch_is_refused(make_layer, message):
    with pytest.raises(InputError, match=f"^The layer {message} inside a tf.cond.*unroll=True.$"):
        make_setup(worked_task([1, 2], lambda: [toy.weight(), make_layer()]))


@pytest.mark.parametrize("eager", [False, True])
def test_a_weight_that_is_read_behind_the_back_of_keras_is_refused(eager):
    def make_layers():
        dense = toy.weight()
        dense.build((None, 1))
        kernel = dense.kernel.value
        return [dense, Calling(lambda _, x: x * kernel)]

    with pytest.raises(InputError, match="reads w/kernel behind Keras's back"):
        make_setup(worked_task([1, 2], make_layers, train__eager=eager))


def test_a_draw_from_tf_random_in_a_branch_gets_a_warning(capsys):
    noisy = in_a_branch(lambda _, x: x + tf.random.normal(()))
    make_setup(worked_task([1, 2], lambda: [toy.weight(), Calling(noisy)]))
    assert "draws from tf.random (RandomStandardNormal)" in capsys.readouterr().out


class Largest(keras.Metric):
    """A metric whose states cannot be added up, and which does not start from zero."""

    def __init__(self):
        super().__init__()
        self.largest = self.add_variable((), "zeros")

    def reset_state(self):
        self.largest.assign(-np.inf)

    def update_state(self, values):
        self.largest.assign(ops.maximum(self.largest, ops.max(values)))

    def result(self):
        return self.largest


class Measured(keras.Layer):
    """Measures its input. Its error leaves out the steps that are masked."""

    def __init__(self):
        super().__init__()
        self.supports_masking = True
        self.total = keras.metrics.Sum(name="total")
        self.largest = Largest()
        self.error = keras.metrics.MeanAbsoluteError(name="error")
        self.unused = keras.metrics.Mean(name="unused")

    def call(self, x):
        self.total.update_state(x, sample_weight=None)
        self.largest(x - 100)
        self.error.update_state(ops.zeros_like(x), x)
        return x


def measured_task(rows, **keys):
    def make_layers():
        return [layers.Reshape((1, 1)), layers.Masking(), Measured(), toy.weight()]

    return worked_task(rows, make_layers, **keys)


def test_a_training_record_has_the_mean_of_the_towers_results_in_that_step():
    history = take_steps(measured_task([1, 2, 0, 6], train__steps=2), devices=2)
    for taken in history:
        scalars = taken.outcome.scalars
        metrics = {name: value for name, value in scalars.items() if name.startswith("metric/")}
        assert metrics == {"metric/total": 4.5, "metric/largest": -96, "metric/error": 3.75}


@pytest.mark.parametrize(
    ("devices", "keys"), [(1, {"train__xla": True}), (2, {}), (2, {"train__eager": True})]
)
def test_an_evaluation_counts_each_example_once_in_the_metrics_of_layers(devices, keys):
    rows = [5, 0, 2, 9, 1, 0, 4, 7, 3, 1]
    task = measured_task(rows, eval__batch_size=4, **keys)
    with evaluator_of(task, devices) as (evaluator, checkpoint):
        records = [evaluator(checkpoint).record for _ in range(2)]
    assert records[0] == records[1]
    assert records[0]["score"] == records[0]["mean"]
    measured = {name: records[0].get(name) for name in ("total", "largest", "error", "unused")}
    assert measured == {"total": 32, "largest": -91, "error": 4, "unused": None}


def test_an_evaluation_says_that_it_leaves_out_a_metric_in_a_branch(capsys):
    def measure(layer, x):
        layer.seen.update_state(x)
        return x

    seen = keras.metrics.Sum(name="seen")
    task = worked_task([1, 2], lambda: [toy.weight(), Calling(in_a_branch(measure), seen=seen)])
    with evaluator_of(task) as (evaluator, checkpoint):
        assert "seen" not in evaluator(checkpoint).record
    assert "leave out the metric 'seen'" in capsys.readouterr().out


def test_metrics_are_named_once_each_without_those_of_compile():
    shared = Measured()
    model = keras.Sequential([keras.Input((1,)), shared, keras.Sequential([shared]), Measured()])
    model.compile("sgd", "mse", metrics=["mae"])
    names = ["total", "largest", "error", "unused"]
    assert list(named_metrics(model)) == [*names, *(f"{name}_1" for name in names)]


def test_synchronized_replicas_share_the_layers_that_are_adapted():
    names = ("Normalization", "autograph", "BatchNormalization")
    uses = {name: DETERMINISTIC[name] for name in names}
    halves = make_setup(SideBySide(uses, bn__sync=True), devices=2)
    whole = make_setup(SideBySide(uses, train__tower_size=8))
    assert not judge.beyond(1e-5, judge.between(halves, whole))


def test_synchronized_replicas_do_not_divide_a_keras_loss():
    class Squared(toy.Toy):
        def losses(self, model, batch):
            logits = model.get_layer("norm")(model.get_layer("body")(batch["x"]), training=True)
            return {"squared": keras.losses.MeanSquaredError()(logits + 3, logits)}, {}

    config = make_config(bn__sync=True, train__steps=1, train__tower_size=8)
    (taken,) = take_steps(Squared(config), devices=2)
    assert taken.outcome.scalars["loss/squared"] == pytest.approx(9)
