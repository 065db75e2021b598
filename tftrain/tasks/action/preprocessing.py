"""How a key frame of a video and its boxes become the inputs of an export."""

import numpy as np
from ml_collections import ConfigDict

from tftrain.data.transforms import sides
from tftrain.preprocessing import AnySize, Preprocessing, Serve
from tftrain.task import Tensors
from tftrain.tasks.common import random_pixels
from tftrain.tasks.views import ANY_IMAGE, DECODE_VIDEO, ODD_SIZE, Views


def for_key_frames(data: ConfigDict, example_boxes: np.ndarray) -> Preprocessing:
    """The second signature takes a clip's frames at any size. Choosing them is the caller's."""
    whole_frame = Views(sides(data.crop), data.interpolation, sides(data.crop))

    def serve(serve_clips: Serve, inputs: Tensors) -> Tensors:
        return serve_clips(inputs | {"clips": whole_frame.cut_clips(inputs["clips"])[0]})

    steps = {
        "decode": DECODE_VIDEO,
        "frames": {
            "count": data.frames,
            "stride": data.stride[0],
            "rule": "With the key frame k, a clip has the frames k + (i - floor(count / 2)) * "
            "stride, for i from 0 to count - 1. Past an end of the video, repeat the frame there.",
        },
        "resize": whole_frame.resize_step(),
        "boxes": {
            "count": data.max_boxes,
            "rule": "A box is left, top, right and bottom, as shares of the frame from 0 to 1. "
            "Fill the rows after the last with zeros, and ignore their outputs.",
        },
    }
    example = {"clips": random_pixels(data.frames, *ODD_SIZE), "boxes": example_boxes}
    shapes = {"clips": (data.frames, *ANY_IMAGE), "boxes": example_boxes.shape[1:]}
    return Preprocessing(steps, AnySize(serve, example, shapes))
