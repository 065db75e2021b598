"""The video task, which gives each clip one class or several."""

import contextlib
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ml_collections import ConfigDict
from typing_extensions import override

from tftrain import canvas
from tftrain.config.shared_keys import VIDEO_BACKBONES
from tftrain.config.transformer_keys import VIDEOMAE
from tftrain.console import log
from tftrain.data.labels.layout import Layout
from tftrain.data.roots import data_root
from tftrain.data.shards.layout import unlabelled_records
from tftrain.data.transforms import sides
from tftrain.data.videos.listing import VIDEOS, unlabelled_clips
from tftrain.errors import UnreadableError
from tftrain.inquiry import Inquiry
from tftrain.metrics.classification import logit_of_mean, sigmoid, softmax
from tftrain.metrics.precision import multi_label_metrics
from tftrain.models.clip_nets import clip_classifier, frame_classifier
from tftrain.models.video_resnet import VideoResNet
from tftrain.outputs import write_by_name
from tftrain.preprocessing import Preprocessing
from tftrain.schedules import Schedule
from tftrain.task import Arrays, Example, Split, Tensors
from tftrain.tasks.backbones import TakesBackbone
from tftrain.tasks.common import each_view, from_keys, random_pixels, with_scores
from tftrain.tasks.losses import accuracy, softmax_loss
from tftrain.tasks.mixing import mixed_pixels, mixed_targets, mixing_for
from tftrain.tasks.multi_label import TakesSeveralLabels
from tftrain.tasks.video.layouts import VideoLayout
from tftrain.tasks.video.multigrid import MultigridSchedule, is_multigrid, make_schedule
from tftrain.tasks.video.multigrid_loader import MultigridLoader
from tftrain.tasks.video.sliding import SlidingClips
from tftrain.tasks.video.splits import EvaluationClips, TrainingClips, evaluation_clips
from tftrain.tasks.video.synthetic import write_moving_shapes
from tftrain.tasks.video.timeline import Timeline
from tftrain.tasks.views import Views, for_videos

_MIN_SPANNED_SHARE = 0.1  # `predict` warns of a video of which its views span less.
_MAX_REVIEWED_VIDEOS = 1000


class VideoTask(TakesBackbone, TakesSeveralLabels):
    """Classifies videos, by the mean of the probabilities in each video's views."""

    unit = "clips"

    @override
    def find_layout(self) -> Layout:
        data = self.config.data
        root = data_root(data, "moving-shapes-1", write_moving_shapes)
        return VideoLayout(root, data)

    @override
    def open_split(self, name: str) -> Split:
        listing = self.layout.listing(name)
        labels = self._labels_of(listing)
        if name == "train":
            split = TrainingClips(listing, labels, self.config.data)
            split.mixing = mixing_for(self)
            return split
        return EvaluationClips(listing, labels, self.config)

    @override
    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled_records(path, self.config.data, VIDEOS) or unlabelled_clips(path)
        return EvaluationClips(listing, np.zeros(len(listing.items), int), self.config)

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
            batch: "clip", [batch, frames, height, width, 3], and "label", which is a class number,
                or with several labels a row of 1, 0 and -1 for present, absent and ignored. With
                mixup or CutMix, the model saw the share "mix" of clip `i`, and the rest of clip
                `-1 - i`.
        """
        if self._is_multi_label:
            return {"class": self._sigmoid_loss(outputs, batch)}, {}
        targets = mixed_targets(tf.one_hot(batch["label"], outputs.shape[-1]), batch)
        loss = softmax_loss(outputs, targets, self.config.train.label_smoothing)
        return {"class": loss}, {"accuracy": accuracy(outputs, tf.argmax(targets, -1))}

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        logits = each_view(lambda clips: model(clips, training=False), batch["views"])
        return {"logits": logits, "label": batch["label"]}

    @override
    def probabilities(self, predictions: Arrays) -> np.ndarray:
        probabilities = sigmoid if self._is_multi_label else softmax
        return probabilities(predictions["logits"]).mean(axis=1)

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        """Writes class.json with each video's top class, or all that are more likely than not."""
        if not self._is_multi_label:
            super().write_predictions(predictions, split, folder)
            return
        likely = self._likely_classes(self.probabilities(predictions) > 0.5)
        write_by_name(folder / "class.json", split, predictions, likely)

    @override
    def picture(self, example: Example) -> np.ndarray:
        clip = example["clip"] if "clip" in example else example["views"][0]
        return canvas.film_strip(clip)

    @override
    def serving_example(self) -> Arrays:
        height, width = sides(self.config.data.crop)
        return {"clips": random_pixels(self.config.data.frames, height, width)}

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        logits = model(inputs["clips"], training=False)
        return with_scores(logits, multi_label=bool(self._is_multi_label))

    @override
    def _preprocessing(self) -> Preprocessing:
        config = self.config
        return for_videos(
            Views.of(config.data, config.eval.crops),
            config.data.frames,
            evaluation_clips(config),
            multi_label=bool(self._is_multi_label),
        )

    @override
    def _outcomes(self, predictions: Arrays) -> Arrays:
        if not self._is_multi_label:
            return super()._outcomes(predictions)
        return {"logits": logit_of_mean(predictions["logits"]), "label": predictions["label"]}

    @override
    def _summarize(self, outcomes: Arrays) -> dict[str, float]:
        if not self._is_multi_label:
            return super()._summarize(outcomes)
        return multi_label_metrics(outcomes["logits"], outcomes["label"])

    @override
    def _keys_from_data(self) -> dict[str, Any]:
        # With one label it stays auto, which is what runs from before the key resolve to.
        several = {"data.multi_label": True} if self._is_multi_label else {}
        return super()._keys_from_data() | several

    @override
    def _timeline(self, path: Path) -> Inquiry:
        return Timeline(
            SlidingClips(unlabelled_clips(path), self.config),
            self.probabilities,
            self.classes,
            self.config.timeline,
            multi_label=bool(self._is_multi_label),
        )

    @override
    def _review_inputs(self, predictions: Arrays, split: Split) -> None:
        if not isinstance(split, EvaluationClips):
            return
        indices = predictions["index"]
        glimpsed = []
        for row in canvas.evenly_spaced(len(indices), _MAX_REVIEWED_VIDEOS):
            with contextlib.suppress(UnreadableError, OSError):
                spanned, total = split.frames_spanned(indices[row])
                if spanned < _MIN_SPANNED_SHARE * total:
                    glimpsed.append((spanned / total, spanned, total, split.name(indices[row])))
        if glimpsed:
            share, spanned, total, name = min(glimpsed)
            others = f", and under a tenth of {len(glimpsed) - 1:,} more" if glimpsed[1:] else ""
            log.warning(
                f"The model looked at only {spanned:,} of the {total:,} frames of {name} "
                f"({share:.1%}){others}. To go through all of a recording, pass --timeline. For "
                "one answer from more of it, raise eval.clips."
            )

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
