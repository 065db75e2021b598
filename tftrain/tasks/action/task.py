"""The actions of people in boxes, with one label each or several."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tftrain import canvas
from tftrain.data.labels.layout import data_root
from tftrain.data.labels.listing import classes_in
from tftrain.data.transforms import sides
from tftrain.errors import InputError
from tftrain.metrics.classification import sigmoid, softmax
from tftrain.metrics.frame_map import box_metrics, frame_map
from tftrain.models.video_resnet import VideoResNet, box_classifier
from tftrain.outputs import is_csv, write_json
from tftrain.task import Arrays, Example, Split, Task, Tensors
from tftrain.tasks.action.ava import Key, write_results
from tftrain.tasks.action.inputs import unlabelled_moments
from tftrain.tasks.action.layouts import ActionLayout
from tftrain.tasks.action.pictures import key_frame
from tftrain.tasks.action.splits import EvaluationActions, TrainingActions, as_marks
from tftrain.tasks.action.synthetic import write_actors
from tftrain.tasks.class_pictures import confusion_matrix
from tftrain.tasks.common import from_keys, random_pixels, with_scores
from tftrain.tasks.losses import masked_mean


class ActionTask(Task):
    unit = "clips"

    def find_classes(self) -> Sequence[str]:
        return self._layout.classes()

    def open_split(self, name: str) -> Split:
        data, keys = self.config.data, self.config.eval
        moments, source = self._layout.moments(name, self.classes)
        odd = next((x for x in moments if any(len(own) != 1 for own in x.labels)), None)
        if odd and not self._is_multi_label:
            raise InputError(
                f"{source}: somebody in {odd.key[0]} at {odd.key[1]:g} does not have exactly one "
                "label. Set data.multi_label=true."
            )
        if name == "train":
            return TrainingActions(moments, source, len(self.classes), data)
        if not keys.boxes:
            return EvaluationActions(moments, source, len(self.classes), data)
        if self._layout.is_table:
            raise InputError("eval.boxes needs key frames, which only AVA's files have. Clear it.")
        found = self._layout.detections(keys.boxes, keys.min_score, [x.key[0] for x in moments])
        return EvaluationActions(found, source, len(self.classes), data, truth=moments)

    def build_model(self) -> keras.Model:
        network = from_keys(VideoResNet, self.config.model)
        return box_classifier(network, len(self.classes), self.config.model.grid)

    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        logits, real = _logits(model, batch, training=True), batch["real"] > 0
        marks = tf.where(real[..., None], tf.cast(batch["labels"], tf.float32), 0.0)
        smoothing = self.config.train.label_smoothing
        if self._is_multi_label:
            targets = marks * (1 - smoothing) + smoothing / 2
            losses = tf.nn.sigmoid_cross_entropy_with_logits(targets, logits)
            is_right = tf.cast((logits > 0) == (marks > 0), tf.float32)
            metrics = {"element_accuracy": tf.reduce_mean(is_right, -1)}
            metrics["all_correct"] = tf.reduce_min(is_right, -1)
        else:
            targets = marks * (1 - smoothing) + smoothing / len(self.classes)
            losses = -targets * tf.nn.log_softmax(logits)
            metrics = {
                "accuracy": tf.cast(tf.argmax(logits, -1) == tf.argmax(marks, -1), "float32")
            }
        loss = masked_mean(tf.reduce_sum(losses, -1), real)
        return {"class": loss}, {name: masked_mean(x, real) for name, x in metrics.items()}

    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        known = {name: batch[name] for name in ("boxes", "labels", "real")}
        return known | {"logits": _logits(model, batch, training=False)}

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        assert isinstance(split, EvaluationActions)
        found, real = self._people(predictions, split), predictions["real"] > 0
        counts = {"boxes": int(real.sum()), "examples": len(set(found[0]))}
        if split.truth is not None:  # A detector's boxes have no labels of their own.
            keys = [moment.key for moment in split.truth for _ in moment.labels]
            marks = as_marks([own for x in split.truth for own in x.labels], len(self.classes))
            boxes = np.concatenate([moment.boxes for moment in split.truth])
            return {"map": frame_map((keys, boxes, marks), found)} | counts
        marks, is_multi = predictions["labels"][real], self._is_multi_label
        own = box_metrics(predictions["logits"][real], marks, is_multi)
        ranked = {"map": frame_map((*found[:2], marks), found)}
        return (ranked | own if is_multi else own | ranked) | counts

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        self.write_answers(predictions, split, folder / "results.csv")

    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        """As CSV in AVA's form, where a table's classes count from 1; as JSON with their names."""
        ids = self.config.data.action_ids or range(1, len(self.classes) + 1)
        names: Sequence[Any] = ids if is_csv(path) else self.classes
        people = [
            (key, box, dict(zip(names, scores.tolist(), strict=True)))
            for key, box, scores in zip(*self._people(predictions, split), strict=True)
        ]
        if is_csv(path):
            write_results(path, people)
            return
        fields = ("video", "time", "box", "scores")
        rows = ((*key, box.tolist(), scores) for key, box, scores in people)
        write_json(path, [dict(zip(fields, row, strict=True)) for row in rows])

    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        scores, real, tiles = self._probabilities(predictions), predictions["real"] > 0, []
        for row in canvas.spread(len(scores), 8):
            example = split.load(predictions["index"][row], np.random.default_rng(0))
            pairs = zip(scores[row][real[row]], example["labels"], strict=False)
            captions = [self._caption(*pair) for pair in pairs]
            tiles.append(key_frame(example["clip"], example["boxes"][real[row]], captions))
        pictures = {"key_frames": canvas.grid(tiles, 4)}
        if not self._is_multi_label and not self.config.eval.boxes:
            known = scores[real].argmax(1), predictions["labels"][real].argmax(1)
            pictures["confusion"] = confusion_matrix(*known, self.classes)
        return pictures

    def draw_example(self, example: Example) -> np.ndarray:
        real = example["real"] > 0
        captions = [[(self._names(marks), canvas.BLACK)] for marks in example["labels"][real]]
        return key_frame(example["clip"], example["boxes"][real], captions)

    def open_inputs(self, path: Path) -> Split:
        moments = unlabelled_moments(path, self.config)
        return EvaluationActions(moments, path, len(self.classes), self.config.data)

    def serving_example(self) -> Arrays:
        data = self.config.data
        corners = np.random.default_rng(0).uniform(0, 0.5, (2, data.max_boxes, 2))
        boxes = np.concatenate([corners, corners + 0.4], -1).astype(np.float32)
        return {"clips": random_pixels(data.frames, *sides(data.crop)), "boxes": boxes}

    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        boxes = inputs["boxes"]
        batch = {"clip": inputs["clips"], "boxes": boxes, "real": tf.ones_like(boxes[..., 0])}
        return with_scores(_logits(model, batch, training=False), self._is_multi_label)

    def _probabilities(self, predictions: Arrays) -> np.ndarray:
        return (sigmoid if self._is_multi_label else softmax)(predictions["logits"])

    def _people(
        self, predictions: Arrays, split: Split
    ) -> tuple[list[Key], np.ndarray, np.ndarray]:
        assert isinstance(split, EvaluationActions)
        real = predictions["real"] > 0
        keys = [split.moment(index).key for index in predictions["index"][np.nonzero(real)[0]]]
        return keys, predictions["boxes"][real], self._probabilities(predictions)[real]

    def _names(self, marks: np.ndarray) -> str:
        return ", ".join(self.classes[number] for number in classes_in(marks))

    def _caption(self, scores: np.ndarray, marks: np.ndarray) -> list[tuple[str, canvas.Colour]]:
        guessed = scores > 0.5 if self._is_multi_label else scores == scores.max()
        if not marks.any() or np.array_equal(guessed, marks):
            return [(self._names(guessed), canvas.GREEN if marks.any() else canvas.BLACK)]
        return [(self._names(guessed), canvas.RED), (f"true: {self._names(marks)}", canvas.BLACK)]

    def _keys_from_data(self) -> dict[str, Any]:
        return {
            "data.multi_label": self._is_multi_label,
            "data.action_ids": self._layout.action_ids,
        }

    @functools.cached_property
    def _is_multi_label(self) -> bool:
        """A stored run knows it, and so predicts without its data."""
        if self.config.data.multi_label is not None:
            return self.config.data.multi_label
        return not self._layout.is_table

    @functools.cached_property
    def _layout(self) -> ActionLayout:
        data = self.config.data
        is_multi = bool(data.multi_label)
        name = "actors-multi-1" if is_multi else "actors-single-1"
        return ActionLayout(data_root(data, name, lambda x: write_actors(x, is_multi)), data)


def _logits(model: keras.Model, batch: Tensors, training: bool) -> tf.Tensor:
    return model([batch["clip"], batch["boxes"], batch["real"]], training=training)
