"""The views that evaluation takes of an image or a video: in words, and as a graph to export."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from ml_collections import ConfigDict

from tftrain.data import transforms
from tftrain.layers.resizing import resize_bicubic, resize_bilinear
from tftrain.preprocessing import AnySize, Preprocessing, Serve
from tftrain.task import Tensors
from tftrain.tasks.common import random_pixels, with_scores

Step = dict[str, Any]

DECODE_VIDEO = {
    "rule": "Decode to uint8 RGB as a player shows the video: rotated upright, and for a resize by "
    "the short side, with its width scaled so that the pixels are square."
}
ANY_IMAGE = (None, None, 3)
ODD_SIZE = (75, 101)  # Of the pixels that the second signature is tested with.

_DECODE_IMAGE = {
    "rule": "Decode to uint8 RGB, rotated upright by the EXIF orientation, and over white where it "
    "is transparent."
}
_INTERPOLATION_RULES = {
    transforms.BILINEAR: "While the height and the width are both at least twice the new ones, "
    "drop an odd last row and column and halve by area (OpenCV's INTER_AREA). Then resize with "
    "OpenCV's INTER_LINEAR.",
    transforms.BICUBIC: "Resize with Pillow's BICUBIC, whose filter widens as it shrinks.",
}
_OFFSET_RULE = "min(floor(position * (room + 1)), room)"


@dataclasses.dataclass(frozen=True)
class Views:
    """A resize and some crops.

    Attributes:
        size: A short side, or a height and a width.
        interpolation: As `data.interpolation`.
        crop: The height and the width of a view.
        count: As `eval.crops`.
    """

    size: Sequence[int]
    interpolation: str
    crop: tuple[int, int]
    count: int = 1

    @classmethod
    def of(cls, data: ConfigDict, count: int = 1) -> "Views":
        """Returns the views that a config's data section gives."""
        size = data.resize or data.crop
        return cls(size, data.interpolation, transforms.sides(data.crop), count)

    def resize_step(self) -> Step:
        """Describes the resize."""
        rule = _INTERPOLATION_RULES[self.interpolation]
        sizes: Step = dict(zip(("height", "width"), self.size, strict=False))
        if len(self.size) == 1:
            longest = transforms.MAX_ASPECT_RATIO * self.size[0]
            sizes = {"short_side": self.size[0], "max_side": longest}
            rule = (
                "Each side becomes min(round(side * (short_side / the shorter side)), max_side), "
                f"where a half rounds to the even number. {rule}"
            )
        return sizes | {"interpolation": self.interpolation, "rule": rule}

    def crop_step(self) -> Step:
        """Describes the crops."""
        return {
            "height": self.crop[0],
            "width": self.crop[1],
            "windows": list(map(dataclasses.asdict, self._windows(is_portrait=False))),
            "portrait_windows": list(map(dataclasses.asdict, self._windows(is_portrait=True))),
            "rule": "Each window gives a view. Take portrait_windows if the resized height is "
            "above the width. A window's top and left are positions: its first row is "
            f"{_OFFSET_RULE}, where room is the resized height less the crop's, and likewise its "
            "first column. With flip, mirror the view from left to right.",
        }

    def resized(self, images: tf.Tensor) -> tf.Tensor:
        """Resizes uint8 [batch, height, width, 3]."""
        size = tf.constant(self.size)
        if len(self.size) == 1:
            sides = tf.cast(tf.shape(images)[1:3], tf.float64)
            scaled = tf.round(sides * (self.size[0] / tf.reduce_min(sides)))
            size = tf.minimum(tf.cast(scaled, tf.int32), transforms.MAX_ASPECT_RATIO * size)
        is_bilinear = self.interpolation == transforms.BILINEAR
        return (resize_bilinear if is_bilinear else resize_bicubic)(images, size)

    def cut(self, images: tf.Tensor) -> tf.Tensor:
        """Resizes and crops uint8 [batch, height, width, 3] to [count, batch, *crop, 3]."""
        images = self.resized(images)
        sides = tf.shape(images)[1:3]
        views = []
        for wide, tall in zip(
            self._windows(is_portrait=False), self._windows(is_portrait=True), strict=True
        ):
            position = tf.where(sides[0] > sides[1], [tall.top, tall.left], [wide.top, wide.left])
            top, left = tf.unstack(_offset(position, sides - self.crop), 2)
            view = images[:, top : top + self.crop[0], left : left + self.crop[1]]
            views.append(tf.reverse(view, [2]) if wide.flip else view)
        return tf.ensure_shape(tf.stack(views), (self.count, None, *self.crop, 3))

    def cut_clips(self, clips: tf.Tensor) -> tf.Tensor:
        """Cuts each frame of [batch, frames, ...], and returns [count, batch, frames, *crop, 3]."""
        sides = tf.shape(clips)[2:4]
        views = self.cut(tf.reshape(clips, (-1, sides[0], sides[1], 3)))
        return tf.reshape(views, (self.count, -1, clips.shape[1], *self.crop, 3))

    def _windows(self, *, is_portrait: bool) -> list[transforms.Window]:
        windows = transforms.evaluation_windows(self.count, (2, 1) if is_portrait else (1, 2))
        return [transforms.Window(float(each.top), float(each.left), each.flip) for each in windows]


def for_images(views: Views, *, multi_label: bool = False) -> Preprocessing:
    """Returns the preprocessing of a task that serves "images", and averages its views' logits."""

    def serve(serve_views: Serve, inputs: Tensors) -> Tensors:
        outputs = _per_view(serve_views, "images", views.cut(inputs["images"]))
        if views.count == 1:
            return {name: values[0] for name, values in outputs.items()}
        logits = tf.reduce_mean(outputs["logits"], 0)
        return with_scores(logits, multi_label=multi_label)

    steps = {"decode": _DECODE_IMAGE, "resize": views.resize_step(), "crop": views.crop_step()}
    if views.count > 1:
        function = "sigmoid" if multi_label else "softmax"
        rule = f"The scores are the {function} of the mean of the views' logits."
        steps["combine"] = {"mean_of": "logits", "rule": rule}
    example = {"images": random_pixels(*ODD_SIZE)}
    return Preprocessing(steps, AnySize(serve, example, {"images": ANY_IMAGE}))


def for_videos(
    views: Views, frames: int, clips: Sequence[tuple[float, int]], *, multi_label: bool
) -> Preprocessing:
    """Returns the preprocessing of a task that serves "clips", and averages its views' scores.

    Args:
        views: Those of each clip.
        frames: How many a clip has.
        clips: The position and the stride of each.
        multi_label: Whether the scores are sigmoids.
    """

    def serve(serve_views: Serve, inputs: Tensors) -> Tensors:
        videos = inputs["frames"]
        total = tf.shape(videos)[1]
        cuts = [
            views.cut_clips(tf.gather(videos, _frame_numbers(total, frames, *clip), axis=1))
            for clip in clips
        ]
        outputs = _per_view(serve_views, "clips", tf.concat(cuts, 0))
        logits = _logits_of_mean(outputs["logits"], multi_label=multi_label)
        return {"logits": logits, "scores": tf.reduce_mean(outputs["scores"], 0)}

    steps: dict[str, Step] = {
        "decode": DECODE_VIDEO,
        "frames": {
            "count": frames,
            "clips": [{"position": position, "stride": stride} for position, stride in clips],
            "rule": "Of a video of n frames, a clip has the frames (start + i * stride) mod n, "
            f"for i from 0 to count - 1. Its start is {_OFFSET_RULE}, where room is "
            "max(n - ((count - 1) * stride + 1), 0). Resize and crop each frame.",
        },
        "resize": views.resize_step(),
        "crop": views.crop_step(),
        "combine": {
            "mean_of": "scores",
            "rule": "The video's scores are the mean of those of all views of all clips.",
        },
    }
    example = {"frames": random_pixels(frames + 3, *ODD_SIZE)}
    return Preprocessing(steps, AnySize(serve, example, {"frames": (None, *ANY_IMAGE)}))


def _per_view(serve_views: Serve, name: str, views: tf.Tensor) -> Tensors:
    """Serves [views, batch, ...] as one batch, and returns outputs of [views, batch, width]."""
    outputs = serve_views({name: tf.reshape(views, (-1, *views.shape[2:]))})
    return {
        output: tf.reshape(values, (views.shape[0], -1, *values.shape[1:]))
        for output, values in outputs.items()
    }


def _logits_of_mean(logits: tf.Tensor, *, multi_label: bool) -> tf.Tensor:
    """Returns the logits that give the mean of the scores of [views, batch, classes]."""
    if logits.shape[0] == 1:
        return logits[0]
    log_sum = functools.partial(tf.reduce_logsumexp, axis=0)
    if multi_label:
        return log_sum(tf.math.log_sigmoid(logits)) - log_sum(tf.math.log_sigmoid(-logits))
    return log_sum(tf.nn.log_softmax(logits))


def _frame_numbers(total: tf.Tensor, frames: int, position: float, stride: int) -> tf.Tensor:
    room = tf.maximum(total - ((frames - 1) * stride + 1), 0)
    start = _offset(tf.constant(position, tf.float64), room)
    return tf.ensure_shape((start + stride * tf.range(frames)) % total, [frames])


def _offset(position: tf.Tensor, room: tf.Tensor) -> tf.Tensor:
    """Does what `transforms.offset` does."""
    place = tf.cast(position, tf.float64) * tf.cast(room + 1, tf.float64)
    return tf.minimum(tf.cast(place, tf.int32), room)
