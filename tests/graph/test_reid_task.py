"""How the reid task's keys choose its sampler, weigh its losses, and rank its gallery."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.configs import make_config
from tests.files import make_files
from tftrain import InputError
from tftrain.sampling import ShuffledSampler
from tftrain.tasks import make_task
from tftrain.tasks.reid.losses import triplet_loss
from tftrain.tasks.reid.samplers import IdentitySampler, PairSampler


def reid_task(**keys):
    return make_task(make_config("reid/small", **keys))


def sampler_for(root, losses, sampler):
    make_files(root, "train/1_c1.jpg", "train/2_c1.jpg", "test/3_c1.jpg")
    task = reid_task(data__root=root, train__losses=losses, data__sampler=sampler)
    return task.open_split("train").sampler(seed=0, batch_size=4, tower_size=4)


def losses_of_fixed_outputs(**keys):
    """Returns all four losses, with a stand-in for the model."""
    rng = np.random.default_rng(0)
    shapes = {"embedding": (8, 5), "pair": (8, 8), "proxy_nca": (8, 4), "softmax": (8, 4)}
    outputs = {name: tf.constant(rng.random(shape, np.float32)) for name, shape in shapes.items()}
    batch = {"image": None, "label": tf.constant([0, 0, 1, 2, 3, 3, 1, 2])}
    task = reid_task(train__losses="", **keys)
    losses, _ = task.losses(lambda images, training: outputs, batch)
    return {name: float(loss) for name, loss in losses.items()}


@pytest.mark.parametrize(
    ("losses", "sampler", "expected"),
    [
        ("pair", "auto", PairSampler),
        ("pair,softmax", "auto", IdentitySampler),
        ("triplet", "auto", IdentitySampler),
        ("proxy_nca,softmax", "auto", ShuffledSampler),
        ("pair", "pk", IdentitySampler),
        ("triplet", "pair", PairSampler),
        ("softmax", "shuffle", ShuffledSampler),
    ],
)
def test_the_sampler_is_the_stated_one_or_what_the_losses_need(tmp_path, losses, sampler, expected):
    assert isinstance(sampler_for(tmp_path, losses, sampler), expected)


def test_shuffling_is_refused_for_a_loss_that_needs_matches(tmp_path):
    with pytest.raises(InputError, match=r"The triplet loss needs data\.sampler=pk"):
        sampler_for(tmp_path, "softmax,triplet", "shuffle")


def test_loss_weights_scale_the_losses_that_they_name():
    plain = losses_of_fixed_outputs()
    weighted = losses_of_fixed_outputs(train__loss_weights="pair=2,triplet=0.25")
    ratios = {name: weighted[name] / plain[name] for name in plain}
    assert ratios == pytest.approx({"pair": 2, "proxy_nca": 1, "softmax": 1, "triplet": 0.25})


def test_a_weight_for_an_unknown_loss_is_refused():
    with pytest.raises(InputError, match=r"train\.loss_weights names 'centre'"):
        losses_of_fixed_outputs(train__loss_weights="centre=1")


def test_the_triplet_loss_reads_before_the_neck_and_the_softmax_and_the_search_after_it():
    sizes = {"model__width": 2, "model__embedding": 0, "model__dropout": 0, "data__crop": 8}
    task = reid_task(model__bn_neck=True, train__losses="softmax,triplet", **sizes)
    task.classes = ["a", "b"]
    model = task.build_model()
    neck = model.get_layer("neck")
    (head_kernel,) = model.get_layer("head").get_weights()
    assert [weight.name for weight in neck.trainable_weights] == ["gamma"]
    images = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3)).astype(np.float32)
    labels = tf.constant([0, 0, 1, 1])

    features = model.get_layer("backbone")(images, training=True)["pool"].numpy()
    normalized = (features - features.mean(axis=0)) / np.sqrt(features.var(axis=0) + 1e-5)
    assert_allclose(model(images, training=True)["softmax"], normalized @ head_kernel, atol=1e-6)
    losses, _ = task.losses(model, {"image": images, "label": labels})
    assert_allclose(losses["triplet"], triplet_loss(features, labels, margin=0), rtol=1e-5)

    features = model.get_layer("backbone")(images, training=False)["pool"]
    served = task.serve(model, {"images": images})["embedding"]
    assert_allclose(served, tf.math.l2_normalize(neck(features), -1), atol=1e-6)


def test_each_stripe_has_a_classifier_of_its_own_and_the_loss_is_their_mean(tmp_path):
    sizes = {"model__width": 2, "model__embedding": 3, "model__dropout": 0, "data__crop": 16}
    task = reid_task(model__stripes=2, train__losses="softmax", train__label_smoothing=0, **sizes)
    task.classes = ["a", "b"]
    model = task.build_model()
    images = np.random.default_rng(0).integers(0, 256, (4, 16, 16, 3)).astype(np.float32)
    labels = np.array([0, 0, 1, 1])
    outputs = model(images, training=True)
    kernels, biases = model.get_layer("head").get_weights()
    parts = np.split(outputs["embedding"].numpy(), 2, axis=1)
    logits = [
        part @ kernel + bias for part, kernel, bias in zip(parts, kernels, biases, strict=True)
    ]
    expected = tf.nn.sparse_softmax_cross_entropy_with_logits(
        np.array([labels] * 2), np.array(logits)
    )
    losses, _ = task.losses_from_outputs(outputs, {"label": tf.constant(labels)})
    assert_allclose(losses["softmax"], np.mean(expected), rtol=1e-6)

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(loaded(images)["embedding"], model(images)["embedding"])


def test_with_eval_flip_an_embedding_is_the_mean_with_the_mirror_images():
    task = reid_task(eval__flip=True, eval__distance="euclidean")
    images = tf.constant([[[[1.0], [2], [5]]]])
    served = task.serve(
        lambda pixels, training: {"embedding": pixels[:, 0, :, 0]}, {"images": images}
    )
    assert served["embedding"].numpy().tolist() == [[3, 2, 3]]


@pytest.mark.parametrize(("distance", "rank1"), [("cosine", 1), ("euclidean", 0)])
def test_eval_distance_ranks_the_gallery(tmp_path, distance, rank1):
    # The match lies far away in the query's direction, and the other image close beside it.
    embeddings = {"query/1_c1.jpg": (1, 0), "test/1_c2.jpg": (9, 0), "test/2_c2.jpg": (1, 1)}
    make_files(tmp_path, "train/3_c1.jpg", *embeddings)
    task = reid_task(data__root=tmp_path, eval__distance=distance)
    batch = {"views": tf.constant(list(embeddings.values()), tf.float32)[:, None]}
    outputs = task.predict(lambda images, training: {"embedding": images}, batch)
    predictions = {"embedding": outputs["embedding"].numpy(), "index": np.arange(3)}
    assert task.score(predictions, task.open_split("eval"))["rank1"] == rank1


def test_with_one_camera_a_querys_copy_in_the_gallery_does_not_count(tmp_path):
    embeddings = {
        "query/1_c1_0.jpg": 0,
        "query/2_c1_0.jpg": 1,
        "test/1_c1_0.jpg": 0,  # A copy, which is nearest.
        "test/1_c1_1.jpg": 9,  # The true match, which is farthest.
        "test/2_c1_0.jpg": 1,
        "test/2_c1_1.jpg": -9,
    }
    make_files(tmp_path, "train/3_c1_0.jpg", *embeddings)
    task = reid_task(data__root=tmp_path, eval__same_camera=True)
    predictions = {
        "embedding": np.float32(list(embeddings.values()))[:, None],
        "index": np.arange(6),
    }
    metrics = task.score(predictions, task.open_split("eval"))
    assert metrics["rank1"] == 0
    assert metrics["queries"] == 2
