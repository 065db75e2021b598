"""Every layer of Keras trains as under `model.fit` and on any devices, or is refused by name.

Large graphs take long to build, so the devices are compared in one eager step.
tools/compare_layers.py compares them in several traced ones.
"""

import inspect

import keras
import pytest
import tensorflow as tf
from keras import layers

from tests import toy
from tests.graph import keras_judge as judge
from tests.graph.stock_layers import DETERMINISTIC, LARGE_RANDOM, RANDOM, SideBySide, classes_in
from tests.steps import make_setup, worked_task
from tftrain import InputError
from tftrain.engine.inference.evaluator import score_weights
from tftrain.rundir.evaluation_files import EvaluationFiles

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*does not support masking", "ignore:Gradients do not exist"
)

ALL = DETERMINISTIC | RANDOM | LARGE_RANDOM
WITHOUT_COMPUTATION = {layers.Layer, layers.Wrapper, layers.InputLayer}
REFUSED = {
    layers.TFSMLayer: "reads its SavedModel's own variables",
    layers.TorchModuleWrapper: "runs in PyTorch",
    layers.JaxLayer: "runs JAX code",
    layers.FlaxLayer: "runs JAX code",
}


def test_every_stock_layer_is_covered_or_refused():
    classes = {each for _, each in inspect.getmembers(layers, inspect.isclass)}
    stock = {each for each in classes if issubclass(each, keras.Layer)}
    assert len(stock) > 140
    assert stock - classes_in(ALL) == WITHOUT_COMPUTATION | REFUSED.keys()


def test_one_tower_trains_and_predicts_as_keras_does():
    setup = make_setup(SideBySide(DETERMINISTIC, train__deterministic=False))
    assert not judge.beyond(1e-5, judge.against_fit(setup, fit_eagerly=True))


def test_two_devices_train_as_one_does():
    setup = make_setup(SideBySide(ALL, train__eager=True, train__steps=1))
    assert not judge.beyond(0, judge.across_devices(setup))


def _saved_dense(folder):
    module = tf.Module()
    module.kernel = tf.Variable([[2.0]])
    module.serve = tf.function(lambda x: x @ module.kernel, [tf.TensorSpec([None, 1])])
    tf.saved_model.save(module, str(folder))
    return layers.TFSMLayer(str(folder), name="culprit")


def _without_its_library(layer_class):
    """Returns an instance that needs neither PyTorch nor JAX, and passes its input on."""
    methods = {name: getattr(layers.Identity, name) for name in ("call", "compute_output_spec")}
    methods |= {"build": keras.Layer.build, "__init__": keras.Layer.__init__}
    return type(layer_class.__name__, (layer_class,), methods)(name="culprit")


@pytest.mark.parametrize("layer_class", REFUSED, ids=lambda each: each.__name__)
def test_a_layer_of_another_runtime_is_refused(tmp_path, layer_class):
    if layer_class is layers.TFSMLayer:
        layer = _saved_dense(tmp_path)
    else:
        layer = _without_its_library(layer_class)
    message = rf"'culprit' \({layer_class.__name__}\) {REFUSED[layer_class]}"
    with pytest.raises(InputError, match=message):
        make_setup(worked_task([1, 2], lambda: [toy.weight(), layer]))


def _stateful():
    return [layers.RepeatVector(2), layers.GRU(1, stateful=True, name="culprit")]


def _in_float8():
    layer = layers.Dense(1, name="culprit")
    layer.build((None, 1))
    layer.quantize("float8")
    return [layer]


def _rematerialized():
    with keras.RematScope("full"):
        return [layers.Dense(1, name="culprit")]


def _masked_and_synchronized():
    norm = layers.BatchNormalization(synchronized=True, name="culprit")
    return [layers.RepeatVector(2), layers.Masking(), norm]


class FixedBatch(toy.Worked):
    def build_model(self):
        return keras.Sequential([keras.Input(batch_shape=(1, 1)), *self.layers()])


@pytest.mark.parametrize(
    ("make_layers", "message"),
    [
        (_stateful, "is stateful.*stateful=False"),
        (_in_float8, "float8.*train.precision=bfloat16"),
        (_rematerialized, "RematScope.*train.recompute"),
        (_masked_and_synchronized, "synchronized and gets a mask"),
    ],
)
def test_a_setting_that_would_train_wrongly_is_refused(make_layers, message):
    task = FixedBatch(worked_task([1, 2]).config, [1, 2], make_layers)
    with pytest.raises(InputError, match=f"^The layer 'culprit' .*{message}"):
        make_setup(task, devices=2)


def test_weights_from_a_file_are_not_scored_in_a_refused_layer():
    task = FixedBatch(worked_task([1, 2]).config, [1, 2], _stateful)
    with pytest.raises(InputError, match=r"^The layer 'culprit' .*is stateful"):
        score_weights(task, "unread.weights.h5", "cpu:1", EvaluationFiles())


def test_a_model_that_was_built_under_a_strategy_is_refused():
    class Mirrored(toy.Worked):
        def build_model(self):
            with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
                return super().build_model()

    task = Mirrored(worked_task([1, 2]).config, [1, 2], lambda: [toy.weight()])
    with pytest.raises(InputError, match=r"outside `strategy.scope\(\)`"):
        make_setup(task)
