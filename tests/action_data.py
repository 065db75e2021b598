"""A small data set of actions, around one video whose frames show their own numbers."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from tests.configs import make_config
from tests.files import make_files
from tftrain.data.videos.encode import write_video
from tftrain.tasks.action.layouts import find_layout
from tftrain.tasks.action.splits import EvaluationActions, TrainingActions

_LEVELS_PER_DIGIT = 25


def numbered_frames():
    """50 frames of 40 x 80 pixels. Green is a frame's tens, and blue its ones.

    Each has a red square from x = 8 to 32 and y = 10 to 30.
    """
    frames = np.zeros((50, 40, 80, 3), np.uint8)
    frames[:, 10:30, 8:32, 0] = 255
    for number, frame in enumerate(frames):
        frame[..., 1] = _LEVELS_PER_DIGIT * (number // 10)
        frame[..., 2] = _LEVELS_PER_DIGIT * (number % 10)
    return frames


def frame_numbers(example):
    """Reads back which of the `numbered_frames` an example's clip has."""
    digits = np.median(example["clip"][..., 1:], axis=(1, 2)) / _LEVELS_PER_DIGIT
    return [10 * tens + ones for tens, ones in digits.round().astype(int).tolist()]


def write_data_set(root, annotations=None, videos=("-a",), **contents):
    """Writes `annotations` for both splits, other files, and videos of 5 frames a second."""
    if annotations is not None:
        contents |= {"train.csv": annotations, "val.csv": annotations}
    for name in videos:
        contents[f"videos/{name}.mp4"] = _video_file()
    return make_files(root, **contents)


def open_split(root, name="eval", **keys):
    """Opens a split as the action task does, which would import TensorFlow."""
    data = make_config("action/small", data__root=root, **keys).data
    layout = find_layout(root, data)
    classes = layout.classes()
    source, clips = layout.annotations(name, classes)
    split_class = TrainingActions if name == "train" else EvaluationActions
    return split_class(clips, source, len(classes), data, description=layout.describe(name))


def load_all(split):
    return [split.load(index, np.random.default_rng(0)) for index in range(len(split))]


def example_names(split):
    return [split.name(index) for index in range(len(split))]


@functools.cache
def _video_file():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "video.mp4"
        write_video(path, numbered_frames(), rate=5)
        return path.read_bytes()
