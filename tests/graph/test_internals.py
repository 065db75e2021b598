"""What tftrain assumes of Keras and TensorFlow beyond their promises. An upgrade fails here."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from tensorflow.python.distribute.cross_device_utils import CollectiveKeys

from tftrain import internals
from tftrain.layers.normalization import BatchNorm

ROWS = np.float32([[1], [3], [10], [30]])


def test_child_layers_are_the_direct_ones():
    inner = keras.Sequential([keras.layers.Dense(1)])
    wrapper = keras.layers.TimeDistributed(inner)
    assert internals.child_layers(wrapper) == [inner]


def test_default_names_follow_keras_for_every_stock_class_and_for_odd_ones():
    stock_names = [name for name, _ in inspect.getmembers(keras.layers, inspect.isclass)]
    assert len(stock_names) > 100
    for class_name in [*stock_names, "SRTGBlock", "_Private", "R2Plus1D", "ROIAlign3d", "a-b"]:
        layer_class = type(class_name, (keras.Layer,), {})
        for layer in (layer_class(), layer_class()):  # The second has a number.
            stem = internals.default_layer_name(layer)
            assert layer.name == stem or layer.name.rpartition("_")[0] == stem
            assert internals.given_layer_name(layer) is None


@pytest.mark.parametrize(
    ("class_name", "stored_name"),
    [("Conv2D", "conv2d"), ("LSTMCell", "lstm_cell"), ("ReLU", "re_lu")],
)
def test_default_names_are_those_in_stored_checkpoints(class_name, stored_name):
    layer = type(class_name, (keras.Layer,), {})()
    assert internals.default_layer_name(layer) == stored_name


@pytest.mark.parametrize("name", ["head", "dense_out", "dense2", "forward_head"])
def test_a_given_name_is_kept(name):
    assert internals.given_layer_name(keras.layers.Dense(1, name=name)) == name


def test_the_layers_of_a_bidirectional_keep_their_direction_and_lose_their_number():
    for _ in range(2):
        wrapper = keras.layers.Bidirectional(keras.layers.LSTM(1))
        assert internals.given_layer_name(wrapper.forward_layer) == "forward_lstm"
        assert internals.given_layer_name(wrapper.backward_layer) == "backward_lstm"


def test_the_variables_that_are_not_weights_are_seeds_that_take_two_int32():
    random_layers = [keras.layers.Dropout(0.5), keras.layers.GaussianNoise(1.0)]
    others = [keras.layers.Dense(1), keras.layers.BatchNormalization()]
    states = internals.seed_states(keras.Sequential([keras.Input((1,)), *random_layers, *others]))
    assert [id(state) for state in states] == [
        id(layer.seed_generator.state) for layer in random_layers
    ]
    for state in states:
        scope = keras.StatelessScope([(state, tf.constant([1, 2**30], tf.int32))])
        assert scope.get_current_value(state).numpy().tolist() == [1, 2**30]


@pytest.mark.parametrize("layer_class", [keras.layers.BatchNormalization, BatchNorm])
def test_built_batch_norm_takes_a_tensor_as_its_momentum(layer_class):
    layer = layer_class(momentum=0.99)
    layer(ROWS)

    @tf.function(autograph=False)
    def train(momentum):
        with internals.replaced_attribute([layer], "momentum", momentum):
            layer(ROWS, training=True)

    train(tf.constant(0.75))
    assert_allclose(layer.moving_mean.numpy(), 0.25 * ROWS.mean())
    assert layer.momentum == 0.99


def test_built_batch_norm_takes_a_tensor_as_its_groups():
    layer = BatchNorm()
    layer(ROWS)
    with internals.replaced_attribute([layer], "groups", tf.constant(2)):
        assert_allclose(np.abs(layer(ROWS, training=True)), 1, atol=1e-3)
    assert layer.groups is None


def test_built_batch_norm_can_still_be_synchronized():
    layer = keras.layers.BatchNormalization()
    layer(ROWS)
    layer.synchronized = True
    variables = [(weight, weight.numpy()) for weight in layer.weights]
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    halves = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant(np.split(ROWS, 2)[context.replica_id_in_sync_group])
    )

    def normalize(rows):
        with keras.StatelessScope(variables):
            return layer(rows, training=True)

    outputs = np.concatenate(strategy.run(normalize, args=(halves,)).values)
    assert_allclose(outputs, (ROWS - ROWS.mean()) / ROWS.std(), atol=1e-4)


def test_a_model_runs_a_layers_replaced_call_and_then_its_own_again():
    layer = keras.layers.Identity()
    model = keras.Sequential([keras.Input((1,)), layer])
    with internals.replaced_call(layer, lambda x: 2 * x):
        with internals.replaced_call(layer, lambda x: 3 * x):
            assert_allclose(model(ROWS), 3 * ROWS)
        assert_allclose(model(ROWS), 2 * ROWS)
    assert_allclose(model(ROWS), ROWS)


@pytest.mark.parametrize("xla", [False, True])
def test_a_trace_knows_whether_it_is_compiled_and_so_does_its_caller(xla):
    answers = []

    @tf.function(jit_compile=xla, autograph=False)
    def inner(x):
        answers.append(internals.under_xla())
        return x + 1

    outer = tf.function(lambda x: 2 * inner(x), autograph=False)
    assert internals.calls_xla(outer.get_concrete_function(tf.TensorSpec(()))) == xla
    assert answers == [xla]


def test_a_traced_functions_inputs_are_matched_to_their_names():
    sizes = {"b": 1, "a/z": 2, "c": 3, "B": 4, "a_b": 5}
    specs = {name: tf.TensorSpec([size]) for name, size in sizes.items()}
    function = tf.function(lambda first, second: first["a/z"], autograph=False)
    inputs = internals.named_inputs(function.get_concrete_function(specs, {"a": specs["c"]}))
    assert {name: tensor.shape[0] for name, tensor in inputs.items()} == sizes


def test_an_operation_can_be_given_another_input():
    @tf.function(autograph=False)
    def negate_the_second(first, second):
        negated = -first
        internals.replace_input(negated.op, 0, 10 * second)
        return negated

    assert negate_the_second(tf.constant(1.0), tf.constant(2.0)) == -20


def test_xla_has_kernels_for_arithmetic_and_none_for_python_or_text():
    op_types = {"MatMul", "Placeholder", "StatelessWhile", "PyFunc", "StringLower"}
    assert internals.without_xla_kernel(op_types) == {"PyFunc", "StringLower"}


def test_autograph_converts_a_call_in_a_graph_that_has_it_off():
    def magnitude(x):
        if x < 0:
            x = -x
        return x

    @tf.function
    @tf.autograph.experimental.do_not_convert
    def outer(x):
        return internals.call_with_autograph(magnitude, x)

    assert outer(tf.constant(-2.0)) == 2


def test_a_loop_is_an_open_graph_that_counts_its_turns():
    def turn(_):
        _, loop = graphs = internals.open_graphs()
        (counter,) = internals.loop_counters(graphs)
        assert counter.graph is loop
        return counter

    turns = tf.function(lambda: tf.map_fn(turn, tf.zeros(3, tf.int32)), autograph=False)
    assert turns().numpy().tolist() == [0, 1, 2]
    assert internals.open_graphs() == []


def test_the_running_layer_is_the_innermost():
    running = []
    inner = keras.layers.Lambda(lambda x: running.append(internals.running_layer()) or x)
    keras.Sequential([inner])(ROWS)
    assert running[-1] is inner
    assert internals.running_layer() is None


def test_a_mask_can_be_moved_to_another_tensor():
    masked = keras.layers.Masking()(np.float32([[[0], [1]]]))
    other = tf.constant([[[5.0], [7.0]]])
    internals.attach_masks([other], internals.masks_of([masked]))
    assert keras.layers.GlobalAveragePooling1D()(other) == 7


def test_a_draw_without_a_seed_comes_from_the_replaced_generator():
    with internals.replaced_global_generator(keras.random.SeedGenerator(3)):
        drawn = keras.random.normal(())
    assert drawn == keras.random.normal((), seed=keras.random.SeedGenerator(3))


def test_a_layer_knows_whether_it_is_rematerialized():
    with keras.RematScope("list_of_layers", layer_names=["a"]):
        layers = [keras.layers.Dense(1, name=name) for name in "ab"]
    layers.append(keras.layers.Dense(1, name="a"))
    assert list(map(internals.is_rematerialized, layers)) == [True, False, False]


def test_a_tape_names_its_operations_apart():
    @tf.function(autograph=False)
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = tf.matmul(x, x)
        return tape.gradient(y, x)

    operations = gradient.get_concrete_function(tf.TensorSpec([2, 2])).graph.get_operations()
    products = [op for op in operations if op.type == "MatMul"]
    is_backward = [op.name.startswith(internals.GRADIENT_SCOPE) for op in products]
    assert is_backward == [False, True, True]


def test_tf_distribute_counts_its_collective_keys_from_far_below_ours():
    strategy = tf.distribute.MultiWorkerMirroredStrategy
    start = strategy._collective_key_base + 1
    keys = CollectiveKeys(group_key_start=start)
    device = "/job:worker/task:0/device:CPU:0"
    group_key = keys.get_group_key([device])
    instance_keys = [keys.get_instance_key(group_key, device) for _ in range(2)]
    assert max(group_key, *instance_keys) < internals.FIRST_FREE_COLLECTIVE_KEY // 1000
    assert instance_keys[1] == instance_keys[0] + 1


def test_the_raw_all_gather_stacks_rows():
    key = internals.FIRST_FREE_COLLECTIVE_KEY
    assert internals.all_gather(np.int64([1, 2]), 1, key, timeout_seconds=60).tolist() == [[1, 2]]


def test_strategies_in_one_process_keep_their_collectives_apart():
    @tf.autograph.experimental.do_not_convert
    def count_replicas(size):
        return tf.distribute.get_replica_context().all_reduce("SUM", tf.ones(size))

    for replicas in (2, 3):
        devices = [f"CPU:{number}" for number in range(replicas)]
        strategy = internals.separate_mirrored_strategy(devices, reduction=None)
        sums = tf.function(strategy.run, autograph=False)(count_replicas, (replicas,))
        assert (
            strategy.experimental_local_results(sums)[0].numpy().tolist() == [replicas] * replicas
        )


def test_a_raw_kernel_updates_a_variable_in_place():
    weight = tf.Variable(10.0)
    internals.apply_kernel(
        tf.raw_ops.ResourceApplyGradientDescent, var=weight, alpha=2.0, delta=3.0
    )
    assert weight.numpy() == 4


def test_a_redirected_optimizer_updates_the_stand_ins_at_the_rate_given():
    weight = keras.Variable([1.0])
    optimizer = keras.optimizers.SGD(0.5, momentum=0.9)
    optimizer.build([weight])
    assert internals.optimized_weights(optimizer) == [weight]
    pairs = [(each, tf.Variable(each.numpy())) for each in (weight, *optimizer.variables)]
    with internals.redirected([optimizer], pairs), internals.replaced_rate(optimizer, 0.25):
        optimizer.apply([tf.constant([2.0])], [weight])
    assert pairs[0][1].numpy() == 0.5
    assert pairs[-1][1].numpy() == -0.5  # The velocity.
    assert weight.numpy() == 1
    assert optimizer.iterations.numpy() == 0
    assert internals.given_rate(optimizer).numpy() == 0.5


def test_an_optimizer_shows_its_schedule_and_its_averages():
    schedule = keras.optimizers.schedules.CosineDecay(1.0, 10)
    assert internals.given_rate(keras.optimizers.SGD(schedule)) is schedule
    weight = keras.Variable([1.0])
    optimizer = keras.optimizers.SGD(0.5, use_ema=True)
    optimizer.apply([tf.constant([1.0])], [weight])
    ((averaged, average),) = internals.moving_averages(optimizer)
    assert averaged is weight
    assert average.numpy() == 0.5


def test_a_compiled_model_shows_its_losses_and_metrics_and_can_scale_those_that_sum():
    inputs = keras.Input((1,))
    model = keras.Model(inputs, [inputs + 0, inputs * 1])
    losses = [keras.losses.MeanAbsoluteError(reduction) for reduction in ("sum", "mean")]
    model.compile("sgd", losses, loss_weights=[0.5, 1], metrics=[["mse"], []])
    assert internals.compiled_metrics(model) == []
    targets = [0 * ROWS, 0 * ROWS]
    model.compute_loss(ROWS, targets, model(ROWS))
    model.compute_metrics(ROWS, targets, model(ROWS))
    assert internals.compiled_losses(model) == [(losses[0], 0.5), (losses[1], 1)]
    ours = [internals.loss_tracker(model), *internals.compiled_metrics(model)]
    assert set(map(id, ours)) == set(map(id, model.metrics))
    with internals.summed_losses_scaled(model, 4):
        assert model.compute_loss(ROWS, targets, model(ROWS)) == 2 * ROWS.sum() + ROWS.mean()
    assert model.compute_loss(ROWS, targets, model(ROWS)) == 0.5 * ROWS.sum() + ROWS.mean()


def test_a_renewed_variable_or_table_is_the_same_object_with_new_memory():
    variable = tf.Variable([1.0])
    handle = variable.handle
    assert internals.has_started()
    assert internals.holds_own_value(variable)
    assert not internals.holds_own_value(variable.assign([1.0]))
    internals.renew_variable(variable, np.float32([2]))
    assert variable.numpy() == 2
    assert tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32) == 1
    lookup = keras.layers.StringLookup(vocabulary=["a"])
    internals.renew_table(lookup.lookup_table, np.array([b"b"]), np.array([1]))
    assert lookup(["a", "b"]).numpy().tolist() == [0, 1]


def test_adam_shows_the_moments_of_a_weight():
    weights = [keras.Variable([0.0]), keras.Variable([0.0])]
    adam = keras.optimizers.Adam(beta_1=0.5, beta_2=0.75)
    adam.apply([tf.constant([1.0]), tf.constant([4.0])], weights)
    assert [each.numpy() for each in internals.adam_moments(adam, weights[1].value)] == [2, 4]
