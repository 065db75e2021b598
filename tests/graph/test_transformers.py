"""ViT, DINOv2 and VideoMAE, against transformers' outputs (tools/transformers_reference.py)."""

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose
from torch_reference import CLASSES, seeded_pixels

from tests.checkpoints import REFERENCE, save_pretrained
from tests.configs import make_config
from tftrain import InputError
from tftrain.config import with_values
from tftrain.engine.inference.frozen import find_frozen_backbone
from tftrain.engine.network import Network
from tftrain.engine.training.plan import multiply_adds
from tftrain.models.image_nets import image_classifier
from tftrain.models.transformer import VisionTransformer
from tftrain.tasks import make_task
from tftrain.tasks.image import ImageTask
from tftrain.weights.sources import load_weights

RANDOM = [
    (name, size) for name in REFERENCE if "/" not in name for size in REFERENCE[name]["outputs"]
]


def warm_started(source, size="16,16", classes=CLASSES, **keys):
    """Returns the model of a task that is told only the weights and the size, and the report."""
    *frames, height, width = size.split(",")
    sizes = {"data__crop": f"{height},{width}", "data__resize": ""}
    recipe = "image/small"
    if frames:
        recipe = "video/small"
        sizes["data__frames"] = frames[0]
    task = make_task(make_config(recipe, **sizes | keys))
    task.classes = [str(number) for number in range(classes)]
    task.config = with_values(task.config, task._keys_from_weights(str(source), stored=None))
    network = Network(task, task.config)
    report = load_weights(str(source), network.model, task.config)
    network.load(network.initial_weights() | report.loaded)
    return network.model, report


def pixels_of(size):
    return seeded_pixels((1, *map(int, size.split(",")), 3))


def assert_gives_reference(source, name, size="16,16"):
    model, report = warm_started(source, size)
    assert not report.missing and not report.other_shape
    assert_allclose(model(pixels_of(size)), REFERENCE[name]["outputs"][size], atol=1e-4)


@pytest.mark.parametrize(("name", "size"), RANDOM)
def test_random_networks_give_the_logits_of_transformers(tmp_path, name, size):
    assert_gives_reference(save_pretrained(tmp_path, name), name, size)


@pytest.mark.usefixtures("reachable_hub")
@pytest.mark.parametrize("size", ["518,518", "112,70"])
def test_dinov2_from_the_hub_gives_the_features_of_transformers(size):
    name = "facebook/dinov2-small"
    model, _ = warm_started(f"hf://{name}", size)
    features = model.get_layer("backbone")(pixels_of(size))["pool"]
    assert_allclose(features, REFERENCE[name]["outputs"][size], atol=1e-3)


@pytest.mark.usefixtures("reachable_hub")
@pytest.mark.parametrize("size", ["224,224", "96,64"])
def test_vit_from_the_hub_gives_the_logits_of_transformers(size):
    name = "google/vit-base-patch16-224"
    model, _ = warm_started(f"hf://{name}", size, classes=1000)
    assert_allclose(model(pixels_of(size)), REFERENCE[name]["outputs"][size], atol=1e-3)


def test_shards_load_from_a_folder_and_from_a_store(tmp_path, s3_server, url):
    save_pretrained(tmp_path, "vit", shards=3)
    assert_gives_reference(tmp_path, "vit")
    assert_gives_reference(s3_server.upload(tmp_path, url), "vit")
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises(InputError, match=r"lacks model-00002-of-00003\.safetensors"):
        warm_started(tmp_path)


def test_a_file_in_the_hubs_cache_is_a_link_to_one_with_no_suffix(tmp_path):
    file = save_pretrained(tmp_path / "snapshot", "vit") / "model.safetensors"
    file.symlink_to(file.rename(tmp_path / "5f1c"))
    assert_gives_reference(file, "vit")


def test_videomae_takes_other_sizes_and_an_image_network_takes_clips(tmp_path):
    model, report = warm_started(save_pretrained(tmp_path / "clips", "videomae"), "6,8,24")
    assert "resized from 2x4x4 patches to 3x2x6" in report.summary()
    assert model(pixels_of("6,8,24")).shape == (1, CLASSES)
    model, report = warm_started(save_pretrained(tmp_path / "images", "dinov2"), "3,16,16")
    assert {name.partition("/")[0] for name in report.missing} == {"head"}
    assert model(pixels_of("3,16,16")).shape == (1, CLASSES)


def test_the_first_blocks_alone_can_be_taken(tmp_path):
    _, report = warm_started(save_pretrained(tmp_path, "vit"), transformer__depth=1)
    assert not report.missing
    assert {name.split("/")[1] for name in report.unused} == {"block2"}


@pytest.mark.parametrize(
    ("name", "settings", "size", "keys", "message"),
    [
        ("vit", {}, "18,16", {}, "data.crop is 18,16, .* Set it to 16,16 or 20,16"),
        ("videomae", {}, "5,16,16", {}, "data.frames is 5, .* Set it to 4 or 6"),
        ("videomae", {}, "16,16", {}, "videomae, which takes clips"),
        ("vit", {}, "16,16", {"transformer__heads": 2}, "transformer.heads is 2, but .* has 3"),
        ("vit", {"model_type": "swin"}, "16,16", {}, "swin, an arch.* ViT, DINOv2 and VideoMAE"),
        ("vit", {"model_type": None}, "16,16", {}, "whose shape only its config.json tells"),
        ("vit", {"hidden_act": "relu"}, "16,16", {}, "has the activation relu"),
        ("vit", {"hidden_size": "wide"}, "16,16", {}, "config.json .* must be a whole number"),
        ("vit", {"patch_size": None}, "16,16", {}, "config.json .* is damaged"),
        ("vit", {"image_size": 32}, "16,16", {}, "do not fit the image_size"),
        ("vit", {"num_hidden_layers": 3}, "16,16", {}, "has nothing that fits backbone/block3"),
    ],
)
def test_what_would_not_run_as_it_was_trained_is_refused(
    tmp_path, name, settings, size, keys, message
):
    with pytest.raises(InputError, match=message):
        warm_started(save_pretrained(tmp_path, name, **settings), size, **keys)


def test_of_two_networks_in_a_file_one_must_be_named(tmp_path):
    file = save_pretrained(tmp_path, "vit") / "model.safetensors"
    weights = safetensors.numpy.load_file(file)
    both = {f"teacher.{name}": array for name, array in weights.items()}
    both |= {f"student.{name}": np.zeros_like(array) for name, array in weights.items()}
    safetensors.numpy.save_file(both, file)
    assert_gives_reference(f"{file}#teacher", "vit")
    with pytest.raises(InputError, match="Name one after the file"):
        warm_started(file)


def test_a_subclass_may_have_a_network_of_its_own_by_our_names():
    class Own(ImageTask):
        def build_model(self):
            return keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, name="features")])

    task = Own(make_config("image/small", model__name="vit"))
    assert task._keys_from_weights("", stored=None) == {}
    assert find_frozen_backbone(task, Network(task, task.config)) == (None, "")


def test_the_plan_names_the_keys_that_a_transformer_does_not_use():
    task = make_task(
        make_config("image/small", model__name="dinov2", model__depth=50, transformer__depth=1)
    )
    task.classes = ["a", "b"]
    task.build_model()
    assert task._lines_for_plan()[0].endswith("not used: model.depth=50, model.width=16")


@pytest.mark.parametrize("name", ["vit", "dinov2"])
def test_the_first_token_and_its_gradients_need_no_other_token_of_the_last_block(name):
    shape = {"width": 8, "depth": 2, "heads": 2, "hidden": 12, "patch": 4, "tube": 1}
    pixels = tf.constant(seeded_pixels((3, 8, 12, 3)))
    results, work = [], []
    for gives_map in (True, False):
        keras.utils.set_random_seed(0)
        backbone = VisionTransformer(
            name=name, gated=False, epsilon=1e-6, pool="first", gives_map=gives_map, **shape
        )
        model = image_classifier(backbone, (8, 12), classes=5)
        with tf.GradientTape() as tape:
            logits = model(pixels, training=True)
            loss = tf.reduce_sum(tf.sin(logits))
        results.append([logits, *tape.gradient(loss, model.trainable_weights)])
        work.append(multiply_adds(tf.function(model).get_concrete_function(pixels).graph))
    for whole, spared in zip(*results, strict=True):
        assert_allclose(spared, whole, rtol=1e-4, atol=1e-7)
    tokens = 7
    per_token = 2 * 8 * 8 + 2 * 8 * 12 + 2 * tokens * 8  # Query and output, the MLP, attention.
    assert work[0] - work[1] == len(pixels) * (tokens - 1) * per_token
