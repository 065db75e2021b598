"""The video task, which gives each clip one class."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain.canvas import film_strip
from tftrain.config.shared_keys import VIDEO_BACKBONES
from tftrain.config.transformer_keys import VIDEOMAE
from tftrain.data.labels.layout import Layout
from tftrain.data.roots import data_root
from tftrain.data.shards.layout import unlabelled_records
from tftrain.data.transforms import sides
from tftrain.data.videos.listing import VIDEOS, unlabelled_clips
from tftrain.metrics.classification import softmax
from tftrain.models.clip_nets import clip_classifier, frame_classifier
from tftrain.models.video_resnet import VideoResNet
from tftrain.schedules import Schedule
from tftrain.task import Arrays, Example, Split, Tensors
from tftrain.tasks.backbones import TakesBackbone
from tftrain.tasks.classifier import Classifier
from tftrain.tasks.common import each_view, from_keys, random_pixels, with_scores
from tftrain.tasks.losses import accuracy, softmax_loss
from tftrain.tasks.mixing import mixed_pixels, mixed_targets, mixing_for
from tftrain.tasks.video.layouts import VideoLayout
from tftrain.tasks.video.multigrid import MultigridSchedule, is_multigrid, make_schedule
from tftrain.tasks.video.multigrid_loader import MultigridLoader
from tftrain.tasks.video.splits import EvaluationClips, TrainingClips
from tftrain.tasks.video.synthetic import write_moving_shapes


class VideoTask(TakesBackbone, Classifier):
    """Classifies videos, by the mean softmax over each video's views."""

    unit = "clips"

    @override
    def find_layout(self) -> Layout:
        data = self.config.data
        root = data_root(data, "moving-shapes-1", write_moving_shapes)
        return VideoLayout(root, data)

    @override
    def open_split(self, name: str) -> Split:
        listing = self.layout.listing(name)
        if name == "train":
            split = TrainingClips(listing, self.classes, self.config.data)
            split.mixing = mixing_for(self)
            return split
        return EvaluationClips(listing, self.classes, self.config)

    @override
    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled_records(path, self.config.data, VIDEOS) or unlabelled_clips(path)
        return EvaluationClips(listing, ["0"], self.config)

    @override
    def build_model(self) -> keras.Model:
        keys = self.config.model
        if keys.name in VIDEO_BACKBONES:
            return from_keys(VideoResNet, keys).build(len(self.classes))
        shape = (self.config.data.frames, *sides(self.config.data.crop), 3)
        if self._has_own_network and not keys.per_frame:
            return self._own_classifier("clips", shape)
        if keys.name == VIDEOMAE:
            return clip_classifier(self._backbone(shape), shape, len(self.classes), keys.dropout)
        return frame_classifier(self._backbone(shape[1:]), shape, len(self.classes), keys.dropout)

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        clips = mixed_pixels(batch["clip"], batch)
        return self.losses_from_outputs(model(clips, training=True), batch)

    def losses_from_outputs(self, outputs: tf.Tensor, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns what `losses` does, from the model's outputs. Extend it to add a loss.

        Args:
            outputs: The logits, [batch, classes].
            batch: "clip", [batch, frames, height, width, 3], and the class number "label". With
                mixup or CutMix, the model saw the share "mix" of clip `i`, and the rest of clip
                `-1 - i`.
        """
        targets = mixed_targets(tf.one_hot(batch["label"], outputs.shape[-1]), batch)
        loss = softmax_loss(outputs, targets, self.config.train.label_smoothing)
        return {"class": loss}, {"accuracy": accuracy(outputs, tf.argmax(targets, -1))}

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        logits = each_view(lambda clips: model(clips, training=False), batch["views"])
        return {"logits": logits, "label": batch["label"]}

    @override
    def probabilities(self, predictions: Arrays) -> np.ndarray:
        return softmax(predictions["logits"]).mean(axis=1)

    @override
    def picture(self, example: Example) -> np.ndarray:
        clip = example["clip"] if "clip" in example else example["views"][0]
        return film_strip(clip)

    @override
    def serving_example(self) -> Arrays:
        height, width = sides(self.config.data.crop)
        return {"clips": random_pixels(self.config.data.frames, height, width)}

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        return with_scores(model(inputs["clips"], training=False))

    @override
    def _schedule_for(self, config: ConfigDict, examples: int) -> Schedule:
        return make_schedule(config, examples)

    @override
    def _varying_tower_loader(self, split: Split, schedule: Schedule) -> MultigridLoader | None:
        if isinstance(schedule, MultigridSchedule):
            return MultigridLoader(split, schedule, self.config)
        return None

    @override
    def _precise_bn_by_default(self) -> bool:
        # Moving statistics that were gathered on small clips do not fit the full-size ones.
        return is_multigrid(self.config)
