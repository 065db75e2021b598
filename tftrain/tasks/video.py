"""Video classification."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras

from tftrain.data.clips import EvaluationClips, TrainingClips
from tftrain.data.layouts import data_root
from tftrain.data.synthetic_video import write_moving_shapes
from tftrain.data.video_layouts import VideoLayout
from tftrain.metrics.classification import multi_view_metrics, video_scores
from tftrain.models.video_resnet import VideoResNet
from tftrain.task import Arrays, Split, Task
from tftrain.tasks.common import Tensors, each_view, from_keys, write_by_name
from tftrain.tasks.objectives import accuracy, softmax_loss


class VideoTask(Task):
    unit = "clips"

    def find_classes(self) -> Sequence[str]:
        return self._layout.classes()

    def open_split(self, name: str) -> Split:
        if name == "train":
            return TrainingClips(self._layout.listing(name), self.classes, self.config.data)
        return EvaluationClips(self._layout.listing(name), self.classes, self.config)

    def build_model(self) -> keras.Model:
        return from_keys(VideoResNet, self.config.model).build(len(self.classes))

    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        logits = model(batch["clip"], training=True)
        loss = softmax_loss(logits, batch["label"], self.config.train.label_smoothing)
        return {"class": loss}, {"accuracy": accuracy(logits, batch["label"])}

    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        logits = each_view(lambda clips: model(clips, training=False), batch["views"])
        return {"logits": logits, "label": batch["label"]}

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        return multi_view_metrics(predictions["logits"], predictions["label"])

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        answers = [self.classes[top] for top in video_scores(predictions["logits"]).argmax(1)]
        write_by_name(folder / "class.json", split, predictions, answers)

    @functools.cached_property
    def _layout(self) -> VideoLayout:
        data = self.config.data
        return VideoLayout(data_root(data, "moving-shapes-1", write_moving_shapes), data)
