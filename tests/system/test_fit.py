"""`api.fit`, with `model.fit` and `model.evaluate` as the judges."""

import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tftrain
from tests import fitted
from tests.helpers import assert_same_state, column, command, disk_contents, records, state
from tftrain import api
from tftrain.config import resolve
from tftrain.internals import ends_in_batching
from tftrain.tasks.fit.fingerprint import digest_layers
from tftrain.tasks.fit.streams import _in_chunks
from tftrain.tasks.fit.task import FitTask

layers = keras.layers
IN_ORDER = {"train.batch_size": 8, "train.tower_size": 4, "data.shuffle": False}
EXACT = {"train.batch_size": 8, "train.tower_size": 4, "train.deterministic": True}


def assert_same_weights(ours, reference):
    for mine, theirs in zip(ours, reference, strict=True):
        assert_allclose(mine.numpy(), theirs.numpy(), atol=1e-5, err_msg=theirs.path)


def assert_as_keras(make_model, train, held_out, workdir, **fit_arguments):
    """Two epochs on two devices, and an evaluation whose last batch is short."""
    reference = make_model()
    x, y, weight = (*train, None, None)[:3]
    reference.fit(x, y, sample_weight=weight, batch_size=8, epochs=2, shuffle=False, verbose=0)
    x, y, weight = (*held_out, None, None)[:3]
    # In a graph, Keras gives a short batch full weight in each output's loss, but not in the total.
    reference.run_eagerly = True
    scores = reference.evaluate(x, y, 8, 0, weight, return_dict=True)

    model = make_model()
    overrides = IN_ORDER | {"train.epochs": 2}
    arguments = {"train": train, "eval": held_out} | fit_arguments
    record = api.fit(model, **arguments, workdir=workdir, overrides=overrides, devices="cpu:2")
    assert_same_weights(model.weights, reference.weights)
    assert_same_weights(model.optimizer.variables, reference.optimizer.variables)
    for name, value in scores.items():
        assert record[name] == pytest.approx(np.mean(value), abs=1e-5), name
    return model, record


def two_heads():
    keras.utils.set_random_seed(0)
    point = keras.Input((4,), name="point")
    token = keras.Input((), dtype="int64", name="token")
    joined = layers.Concatenate()([point, keras.ops.one_hot(token, 3)])
    hidden = layers.Dense(5, "tanh", kernel_regularizer=keras.regularizers.L2(0.01))(joined)
    outputs = [layers.Dense(1, "sigmoid", name="side")(hidden), layers.Dense(2, name="at")(hidden)]
    model = keras.Model({"point": point, "token": token}, outputs)
    model.compile(
        keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.05, 8), global_clipnorm=2),
        loss={"side": "binary_crossentropy", "at": keras.losses.Huber(reduction="sum")},
        loss_weights={"side": 2.0, "at": 0.1},
        metrics={"side": [keras.metrics.AUC(name="auc"), keras.metrics.Precision(name="prec")]},
        weighted_metrics={"at": [keras.metrics.RootMeanSquaredError(), keras.metrics.R2Score()]},
    )
    return model


def two_targets(count, seed):
    points, sides = fitted.rows(count, seed)
    rng = np.random.default_rng(seed)
    x = {"point": points, "token": rng.integers(3, size=count)}
    return x, [sides[:, None], points[:, 2:]], [rng.random(count), rng.random(count)]


def test_several_inputs_outputs_and_weights_train_score_and_predict_as_in_keras(tmp_path):
    run = tmp_path / "run"
    held_out = two_targets(21, seed=1)
    model, record = assert_as_keras(two_heads, two_targets(32, seed=0), held_out, run)
    assert record["examples"] == 21
    assert record["score"] == record["loss"]
    assert column(run, "step", "eval") == [4, 8]
    assert {"metric/side_auc", "metric/at_loss"} <= records(run)[-1].keys()

    expected = model.predict(held_out[0], verbose=0)
    predicted = api.predict(run, held_out[0], checkpoint="latest")
    assert_allclose(predicted["side"], expected[0], atol=1e-6)
    assert_allclose(predicted["at"], expected[1], atol=1e-6)
    exported = tf.saved_model.load(api.export(run, "savedmodel", tmp_path / "out", checkpoint=8))
    point, token = held_out[0].values()
    served = exported.signatures["serving_default"](x_point=np.float32(point), x_token=token)
    assert_allclose(served["at"], expected[1], atol=1e-6)


class Autoencoder(keras.Model):
    """Has no targets and no weights yet, and its loss and its metric are its own."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.encoder = layers.Dense(2)
        self.decoder = layers.Dense(4, kernel_regularizer="l2")
        self.error = keras.metrics.Mean(name="error")

    def call(self, x):
        return self.decoder(self.encoder(x))

    def compute_loss(self, x, y, y_pred, sample_weight):
        error = keras.ops.mean((x - y_pred) ** 2)
        self.error.update_state(error)
        return error + 0.5 * sum(self.losses)


def autoencoder():
    keras.utils.set_random_seed(0)
    model = Autoencoder()
    model.compile(keras.optimizers.SGD(0.1, momentum=0.5))
    return model


def test_a_subclass_with_its_own_loss_is_built_trained_and_loaded_again(tmp_path):
    x = fitted.held_out()[0]
    model, _ = assert_as_keras(autoencoder, fitted.rows()[:1], (x,), tmp_path)
    assert_allclose(api.load_model(tmp_path, checkpoint="latest")(x), model(x), atol=1e-6)


def test_text_goes_in_whole(tmp_path):
    texts, labels = fitted.reviews()
    arrays = (np.array(texts, object), np.array(labels))
    listed = list(zip(texts, labels, strict=True))
    model, _ = assert_as_keras(fitted.words_classifier, arrays, arrays, tmp_path, eval=listed)
    predicted = api.predict(tmp_path, np.array(texts), checkpoint="latest")
    assert_allclose(predicted["output"], model(tf.constant(texts)), atol=1e-6)
    model.layers[0].set_vocabulary(["bad", "good", "film"])
    with pytest.raises(tftrain.InputError, match=r"fit\.layers"):
        api.fit(model, arrays, workdir=tmp_path, overrides=IN_ORDER | {"train.epochs": 3})


class Points(tftrain.Split):
    def __len__(self):
        return 32

    def load(self, index, rng):
        x, y = fitted.rows()
        return {"x": x[index], "y": y[index]}


def test_every_kind_of_data_gives_the_same_run(tmp_path):
    x, y = fitted.rows()
    kinds = {
        "arrays": (x, y),
        "table": [{"point": list(a), "label": int(b)} for a, b in zip(x.tolist(), y, strict=True)],
        "split": Points(),
        "stream": tf.data.Dataset.from_tensor_slices((x, y)).filter(lambda x, y: True),
    }
    overrides = IN_ORDER | {"train.batch_size": 12, "train.epochs": 2}  # A batch spans two epochs.
    for name, data in kinds.items():
        last = api.fit(fitted.classifier(), data, workdir=tmp_path / name, overrides=overrides)
        assert last["step"] == 6
        assert_same_state(state(tmp_path / name), state(tmp_path / "arrays"))


def shuffled_stream():
    return tf.data.Dataset.from_tensor_slices(fitted.rows(20)).shuffle(20, seed=3)


@pytest.mark.parametrize("make_data", [fitted.rows, shuffled_stream])
def test_a_run_resumes_exactly_on_other_devices(tmp_path, make_data):
    overrides = EXACT | {"train.steps": 9, "eval.every": 6}

    def fit(devices):
        model = fitted.noisy_classifier()
        held_out = tf.data.Dataset.from_tensor_slices(fitted.held_out())
        api.fit(
            model, make_data(), held_out, workdir=tmp_path, overrides=overrides, devices=devices
        )
        return model, state(tmp_path), records(tmp_path, "eval")

    unbroken, *expected = fit("cpu:1")
    shutil.rmtree(tmp_path / "checkpoints/00000009")  # As if it had been killed before that.
    resumed, *found = fit("cpu:2")
    assert_same_state(found[0], expected[0])
    assert found[1] == expected[1]
    for mine, theirs in zip(resumed.get_weights(), unbroken.get_weights(), strict=True):
        assert_array_equal(mine, theirs)


def test_the_same_run_works_from_flags_and_with_the_evaluator(tmp_path):
    overrides = EXACT | {"train.steps": 4}
    data = (fitted.rows(), fitted.held_out())
    expected = api.fit(
        fitted.noisy_classifier(), *data, workdir=tmp_path / "a", overrides=overrides
    )
    functions = {
        "task": "fit",
        "model.name": "tests.fitted:noisy_classifier",
        "data.train": "tests.fitted:rows",
        "data.eval": "tests.fitted:held_out",
        "eval.every": 0,
    }
    flags = tmp_path / "run.flags"
    flags.write_text("".join(f"--config.{k}={v}\n" for k, v in (overrides | functions).items()))
    run = tmp_path / "b"
    assert not command("check", "", f"--flagfile={flags}")
    assert not command("train", run, f"--flagfile={flags}")
    assert not command("evaluate", run, "--watch")
    assert_same_state(state(run), state(tmp_path / "a"))
    assert records(run, "eval") == [expected]

    # The run from Python has stored its model, and lacks only the examples.
    with pytest.raises(tftrain.InputError, match=r"data\.eval"):
        api.evaluate(tmp_path / "a", name="again")
    assert api.evaluate(tmp_path / "a", {"data.eval": "tests.fitted:held_out"}) == expected
    np.save(tmp_path / "x.npy", data[1][0])
    output = tmp_path / "out.csv"
    assert not command("predict", run, f"--input={tmp_path / 'x.npy'}", f"--output={output}")
    assert len(output.read_text().splitlines()) == 1 + 21


def test_a_changed_model_or_array_is_refused_and_a_finished_run_gives_its_weights(tmp_path):
    x, y = fitted.rows()
    keys = {"workdir": tmp_path, "overrides": {"train.steps": 2, "train.trainable": "dense_1"}}
    first = fitted.classifier()
    frozen = first.layers[0].get_weights()[0]
    before = np.random.get_state()[1].copy()
    api.fit(first, (x, y), **keys)
    assert_array_equal(np.random.get_state()[1], before)
    assert_array_equal(first.layers[0].get_weights()[0], frozen)
    assert len(first.trainable_weights) == 4

    stored = disk_contents(tmp_path)
    changed = fitted.classifier(keras.optimizers.RMSprop(0.01, rho=0.5))
    changed.layers[0].activation = keras.activations.relu
    with pytest.raises(tftrain.InputError) as refusal:
        api.fit(changed, (x, 1 - y), **keys)
    for change in ("fit.layers", "RMSprop(rho=0.5)", "0.05 -> 0.01", "train examples"):
        assert change in str(refusal.value)
    assert "allow_changes=True" in str(refusal.value)
    assert disk_contents(tmp_path) == stored

    again = fitted.classifier()
    api.fit(again, (x, y), **keys)
    assert_same_weights(again.weights, first.weights)
    assert again.optimizer.iterations.numpy() == 2


class Adversarial(keras.Sequential):
    def train_step(self, data):
        return {}


def with_own_step():
    model = Adversarial([layers.Dense(2)])
    model.compile("sgd", "mse")
    return model


def with_begun_schedule():
    model = fitted.classifier(keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(1.0, 9)))
    model.optimizer.iterations.assign(3)
    return model


def without_reduction():
    model = fitted.classifier()
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(reduction=None))
    return model


def points():
    return tf.data.Dataset.from_tensor_slices(fitted.rows())


def of_two_lengths():
    return points().map(lambda x, y: (x[: y + 1], y))


@pytest.mark.parametrize(
    ("make_model", "make_data", "overrides", "message"),
    [
        (with_own_step, fitted.rows, {}, "own train_step.*GAN"),
        (keras.Sequential, fitted.rows, {}, "not compiled"),
        (dict, fitted.rows, {}, "model is a builtins.dict"),
        (with_begun_schedule, fitted.rows, {}, "has taken 3 steps"),
        (without_reduction, fitted.rows, {}, "Give it a reduction"),
        (None, lambda: fitted.rows()[0], {}, "bare ndarray"),
        (None, lambda: iter([]), {}, "anything with len"),
        (None, keras.utils.PyDataset, {}, "whole batches"),
        (None, lambda: fitted.rows()[:1], {}, "They have no y"),
        (None, lambda: (np.zeros((8, 5)), np.zeros(8)), {}, r"cannot take.*x: float32 \[5\]"),
        (None, lambda: points().batch(8), {}, "unbatch"),
        (None, lambda: points().batch(8, drop_remainder=True), {}, "unbatch"),
        (None, lambda: points().repeat(), {}, "never ends. Set train.steps"),
        (None, lambda: points().take(0), {}, "is empty"),
        (None, of_two_lengths, {}, "one shape"),
        (None, points, {"bn.precise_batches": 2}, "cannot go back"),
        (None, fitted.rows, {"train.precision": "bfloat16"}, "set_dtype_policy"),
        (None, fitted.rows, {"optimizer.weight_decay": 0.1}, "no effect"),
        (None, fitted.rows, {"eval.patience": 2}, "needs evaluation examples"),
        (None, fitted.rows, {"epochs": 2}, "Did you mean train.epochs"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(
    tmp_path, make_model, make_data, overrides, message
):
    model = (make_model or fitted.classifier)()
    with pytest.raises(tftrain.InputError, match=message):
        api.fit(model, make_data(), workdir=tmp_path / "run", overrides=overrides)
    assert not list(tmp_path.iterdir())


def wired(*, skips_first=True, decay=0.1):
    inputs = keras.Input((4,))
    first = layers.Dense(4, kernel_regularizer=keras.regularizers.L2(decay))(inputs)
    second = layers.Dense(4)(first)
    return keras.Model(inputs, layers.Dense(4)(second) + (first if skips_first else second))


def test_the_digest_of_the_layers_sees_wiring_and_penalties_but_no_names():
    assert digest_layers(wired()) == digest_layers(wired())
    variants = (wired(), wired(skips_first=False), wired(decay=0.2))
    assert len(set(map(digest_layers, variants))) == len(variants)


def test_a_later_stage_is_refused_once_the_earlier_one_has_changed(tmp_path):
    def script(first_steps):
        model = fitted.classifier()
        for stage, steps in [("first", first_steps), ("second", 1)]:
            model.compile("sgd", model.loss)
            keys = {"train.steps": steps, "train.eager": True}
            api.fit(model, fitted.rows(), workdir=tmp_path / stage, overrides=keys)

    script(1)
    script(1)
    with pytest.raises(tftrain.InputError, match="second began from other weights"):
        script(2)


class Penalized(layers.Layer):
    """Stands for a class of the script itself."""

    __module__ = "__main__"

    def call(self, x):
        self.add_loss(0.01 * keras.ops.sum(x**2))
        return x


def test_a_scripts_own_layer_a_summed_penalty_and_a_numbered_metric(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "Penalized", Penalized, raising=False)
    head = layers.Dense(1, "sigmoid", dtype="mixed_bfloat16")
    model = keras.Sequential([keras.Input((4,)), Penalized(), head])
    model.compile("sgd", "binary_crossentropy", metrics=[keras.metrics.AUC(name="auc_7")])
    rows = [{"point": x, "side": y} for x, y in zip(*fitted.rows(), strict=True)]
    keys = {"train.batch_size": 8, "train.tower_size": 8, "data.y_columns": ["side"]}
    record = api.fit(model, rows, rows, workdir=tmp_path, overrides=keys)
    scores = model.evaluate(*fitted.rows(), batch_size=8, verbose=0, return_dict=True)
    assert (record["loss"], record["auc"]) == pytest.approx((scores["loss"], scores["auc_7"]))

    points = [row["point"] for row in rows]
    expected = api.predict(tmp_path, np.stack(points))["output"]
    for inputs in (rows, points):
        assert_array_equal(api.predict(tmp_path, inputs)["output"], expected)
    in_float32 = api.load_model(tmp_path, {"train.precision": "float32"})
    assert in_float32.layers[-1].compute_dtype == "float32"


def test_batches_that_could_be_sequences_get_a_warning(capsys):
    model = keras.Sequential([layers.Dense(1)])
    model.compile("sgd", "mse")
    data = {"train": points().batch(8, drop_remainder=True).prefetch(1)}
    FitTask(resolve({"task": "fit"}), model, data).build_model()
    assert "each batch is taken for one example" in "".join(capsys.readouterr())
    assert not ends_in_batching(data["train"].unbatch().shuffle(4))


def test_a_stream_is_not_tuned_unless_its_options_ask_for_it():
    assert _in_chunks(points()).options().autotune.enabled is False
    options = tf.data.Options()
    options.autotune.enabled = True
    assert _in_chunks(points().with_options(options)).options().autotune.enabled
