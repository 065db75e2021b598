"""The second signature of an export cuts the views that evaluation does, with OpenCV and Pillow."""

import cv2
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose
from PIL import Image
from scipy.special import expit, softmax

from tests.configs import make_config
from tftrain.data.videos import decode
from tftrain.data.videos.encode import write_video
from tftrain.tasks import make_task
from tftrain.tasks.common import with_scores

LOGITS = np.random.default_rng(0).normal(0, 3, (30, 3)).astype(np.float32)


def blotches(height, width, seed=0):
    """No filter overshoots into clipping, where Pillow's versions differ by their order of axes."""
    coarse = np.random.default_rng(seed).integers(50, 206, (height // 3, width // 3, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST)


def serve_any_size(task, **inputs):
    """Returns the views that the first signature is given, and the outputs."""
    given = []

    def first_signature(prepared):
        (views,) = prepared.values()
        given.append(views.numpy().astype(int))
        multi_label = bool(task.config.data.multi_label)
        return with_scores(tf.constant(LOGITS[: len(views)]), multi_label=multi_label)

    batch = {name: tf.constant(array[None]) for name, array in inputs.items()}
    outputs = task._preprocessing().any_size.serve(first_signature, batch)
    return given[0], {name: values.numpy()[0] for name, values in outputs.items()}


@pytest.mark.parametrize("size", [(171, 301), (97, 45), (12, 15), (9, 400)])
@pytest.mark.parametrize(
    ("resize", "crops", "interpolation"),
    [(20, 3, "bilinear"), (20, 10, "bicubic"), ("18,24", 1, "bilinear")],
)
def test_an_image_of_any_size_gives_evaluations_views(tmp_path, size, resize, crops, interpolation):
    keys = {"data__resize": resize, "eval__crops": crops, "data__interpolation": interpolation}
    task = make_task(make_config("image/small", data__crop=16, **keys))
    image = blotches(*size)
    Image.fromarray(image).save(tmp_path / "a.png")
    views, outputs = serve_any_size(task, images=image)
    levels = 2 if interpolation == "bicubic" else 0
    assert_allclose(views, task.open_inputs(tmp_path).load(0, None)["views"], atol=levels)
    assert_allclose(outputs["scores"], softmax(LOGITS[:crops].mean(0)), rtol=1e-5)


@pytest.mark.parametrize(("frames", "multi_label"), [(5, False), (23, True)])
def test_a_video_of_any_length_gives_evaluations_views(tmp_path, frames, multi_label):
    keys = {"eval__clips": 3, "eval__crops": 3, "eval__stride": "1,3", "data__frames": 4}
    sizes = {"data__resize": 20, "data__crop": 16}
    task = make_task(make_config("video/small", data__multi_label=multi_label, **keys, **sizes))
    write_video(tmp_path / "a.mp4", [blotches(48, 70, seed) for seed in range(frames)])
    video = np.stack(decode.read_frames(tmp_path / "a.mp4", range(frames)))
    views, outputs = serve_any_size(task, frames=video)
    by_crop = views.reshape(3, 3, *views.shape[1:]).swapaxes(0, 1).reshape(views.shape)
    assert_allclose(by_crop, task.open_inputs(tmp_path).load(0, None)["views"])
    to_scores = expit if multi_label else lambda logits: softmax(logits, axis=-1)
    assert_allclose(outputs["scores"], to_scores(LOGITS[:9]).mean(0), rtol=1e-5)
    assert_allclose(outputs["scores"], to_scores(outputs["logits"]), rtol=1e-5)
