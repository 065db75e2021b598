"""Recomputing a layer must save memory and change nothing else."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toy
from tests.configs import make_config
from tests.steps import take_steps, worked_task
from tests.towers import tiny_task, trace_tower
from tftrain import InputError
from tftrain.engine.step import rectified
from tftrain.engine.step.recompute import layers_named
from tftrain.engine.step.tower import BACKWARD_SCOPES
from tftrain.engine.training.work import multiply_adds
from tftrain.layers import BatchNorm


def toy_task(**keys):
    return toy.Toy(make_config(**keys))


def action_task(**keys):
    """Its blocks hold further layers, and their batch norm must leave out the padded boxes."""
    return tiny_task("action", model__width=2, bn__momentum=0.5, **keys)


class Block(keras.Layer):
    """Its `call` does not take `training`, which Keras hands to the inner layers all the same."""

    def __init__(self):
        super().__init__(name="block")
        self.dense = keras.layers.Dense(3)
        self.norm = keras.layers.BatchNormalization()

    def call(self, x):
        return tf.sin(self.norm(self.dense(x)))


def block_task(**keys):
    return worked_task([1, 2, 4, 8], lambda: [Block()], **keys)


def optimized_nodes(traced, arguments):
    """Returns, by name, the nodes that run once TensorFlow has optimized the tower's graph."""
    v1 = tf.compat.v1
    values = [tensor.numpy() for tensor in tf.nest.flatten(arguments)]
    metadata = v1.RunMetadata()
    with tf.Graph().as_default(), v1.Session() as session:
        placeholders = [v1.placeholder(value.dtype, value.shape) for value in values]
        session.run(
            traced(*tf.nest.pack_sequence_as(arguments, placeholders)),
            feed_dict=dict(zip(placeholders, values, strict=True)),
            options=v1.RunOptions(output_partition_graphs=True),
            run_metadata=metadata,
        )
    return {node.name: node for graph in metadata.partition_graphs for node in graph.node}


def follows(nodes, node, op_type):
    """Whether a node has to wait for an operation of this type."""
    sources = [nodes[name.lstrip("^").partition(":")[0]] for name in node.input]
    return any(source.op == op_type or follows(nodes, source, op_type) for source in sources)


@pytest.mark.parametrize(
    ("make_task", "patterns"), [(toy_task, "*"), (block_task, "block"), (action_task, "block*")]
)
def test_recomputing_gives_the_same_losses_gradients_and_statistics(make_task, patterns):
    plain, arguments = trace_tower(make_task())
    lean, _ = trace_tower(make_task(train__recompute=patterns))
    assert lean.layout == plain.layout
    for ours, theirs in zip(lean(*arguments), plain(*arguments), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert len(lean.graph.get_operations()) > len(plain.graph.get_operations())
    assert multiply_adds(lean.graph) == multiply_adds(plain.graph)


def test_recomputing_with_synchronized_batch_norm_equals_one_large_tower():
    def layers():
        # The penalty is the last thing that a replica traces before another's second pass.
        return [keras.Sequential([Block(), toy.Penalty()], name="outer")]

    rows = np.random.default_rng(0).normal(size=(8, 2))
    lean = worked_task(rows, layers, bn__sync=True, train__recompute="outer")
    (synchronized,) = take_steps(lean, devices=2)
    (whole,) = take_steps(worked_task(rows, layers, train__tower_size=8))
    assert synchronized.outcome.scalars == pytest.approx(whole.outcome.scalars, rel=1e-4)
    for name in whole.state:
        np.testing.assert_allclose(synchronized.state[name], whole.state[name], atol=1e-5)


def test_in_the_optimized_graph_a_second_pass_remains_and_waits_for_the_gradient():
    def layers():
        # A sine marks each pass of the block. A sinh, as the slope of cosh, marks the gradient.
        inner = [keras.layers.Dense(2), keras.layers.Lambda(tf.sin), toy.weight()]
        return [keras.Sequential(inner, name="block"), keras.layers.Lambda(tf.cosh)]

    task = worked_task([1, 2, 3, 4], layers, train__recompute="block")
    nodes = optimized_nodes(*trace_tower(task))
    sines = [node for node in nodes.values() if node.op == "Sin"]
    assert sorted(follows(nodes, sine, "Sinh") for sine in sines) == [False, True]


def test_a_task_may_take_a_gradient_of_its_own_through_a_recomputed_layer():
    class Saliency(toy.Toy):
        def losses(self, model, batch):
            with tf.GradientTape() as tape:
                tape.watch(batch["x"])
                losses, _ = super().losses(model, batch)
            return losses, {"saliency": tf.norm(tape.gradient(losses["class"], batch["x"]))}

    plain, arguments = trace_tower(Saliency(make_config()))
    lean, _ = trace_tower(Saliency(make_config(train__recompute="body")))
    np.testing.assert_allclose(lean(*arguments).scalars, plain(*arguments).scalars, atol=1e-6)


def test_only_the_outermost_of_the_matching_layers_are_chosen():
    outer = keras.Sequential([keras.layers.Dense(1, name="block_inner")], name="block")
    nested = keras.layers.Dense(1, name="block_nested")
    model = keras.Sequential([outer, keras.Sequential([nested], name="other")])
    assert layers_named(model, ["block*"]) == [outer, nested]


def test_a_pattern_that_names_no_layer_is_refused():
    with pytest.raises(InputError, match=r"'blok', which is no layer's name.*body"):
        trace_tower(toy_task(train__recompute="blok"))


@pytest.mark.parametrize("recompute", ["", "block2"])
def test_large_rectified_norms_are_made_anew_late_and_change_no_result(monkeypatch, recompute):
    def trace():
        return trace_tower(tiny_task("video", model__depth=18, train__recompute=recompute))

    plain, arguments = trace()
    monkeypatch.setattr(rectified, "_MIN_ELEMENTS", 1)
    lean, _ = trace()
    for ours, theirs in zip(lean(*arguments), plain(*arguments), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())

    def masks(traced):
        return [op.inputs[1].op for op in traced.graph.get_operations() if op.type == "ReluGrad"]

    def is_made_anew(op):
        return op.name.startswith(BACKWARD_SCOPES)

    kept = [op for op in masks(lean) if not is_made_anew(op)]
    assert {op.inputs[0].op.type for op in kept} == {"AddV2"}  # Only those that end a block.
    assert len(kept) < sum(not is_made_anew(op) for op in masks(plain))
    late = set()  # The operations that wait for some norm's gradient.
    for op in lean.graph.get_operations():
        sources = [*op.control_inputs, *(tensor.op for tensor in op.inputs)]
        if op.type == "FusedBatchNormGradV3" or late.intersection(sources):
            late.add(op)
    assert {op for op in masks(lean) if op.type == "Reshape"} <= late


@pytest.mark.parametrize("side", [72, 80, 96])
def test_a_maximum_over_a_large_rectified_norm_keeps_its_gradient(side):
    norms = [BatchNorm(), BatchNorm()]
    x = tf.random.stateless_normal((4, side, side, 64), (0, 0))
    norms[0].build(x.shape)
    norms[1].build((4, 64))

    @tf.function(autograph=False)
    def gradient(x, *, is_rewired):
        with tf.GradientTape() as tape:
            tape.watch(x)
            highest = tf.reduce_max(tf.nn.relu(norms[0](x, training=True)), axis=(1, 2))
            loss = tf.sin(norms[1](highest, training=True))
        with tf.name_scope(BACKWARD_SCOPES[0]):
            result = tape.gradient(loss, x)
        if is_rewired:
            rectified.recompute_rectified_norms(result.graph, BACKWARD_SCOPES)
        return result

    expected = gradient(x, is_rewired=False)
    np.testing.assert_allclose(gradient(x, is_rewired=True), expected, atol=1e-5, equal_nan=False)
