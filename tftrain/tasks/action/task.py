"""Action recognition for people in boxes, with one label each or several."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain import canvas
from tftrain.data.labels.listing import classes_in
from tftrain.data.roots import data_root
from tftrain.data.transforms import sides
from tftrain.errors import InputError
from tftrain.metrics.analysis import Analysis
from tftrain.metrics.classification import box_metrics, sigmoid, softmax
from tftrain.metrics.frame_map import Boxes, frame_map
from tftrain.models.video_resnet import VideoResNet, box_classifier
from tftrain.outputs import is_csv, write_json
from tftrain.preprocessing import Preprocessing
from tftrain.task import Arrays, Example, Split, Task, Tensors
from tftrain.tasks.action.ava import FrameKey, ScoredPerson, write_results
from tftrain.tasks.action.base_layout import ActionLayout
from tftrain.tasks.action.clips import AnnotatedClip
from tftrain.tasks.action.inputs import clips_to_classify
from tftrain.tasks.action.layouts import find_layout
from tftrain.tasks.action.pictures import CaptionLine, key_frame
from tftrain.tasks.action.preprocessing import for_key_frames
from tftrain.tasks.action.splits import EvaluationActions, TrainingActions, as_multi_hot
from tftrain.tasks.action.synthetic import write_actors
from tftrain.tasks.class_pictures import confusion_matrix
from tftrain.tasks.common import (
    SERVING_BATCH_SIZE,
    from_keys,
    is_users_method,
    random_pixels,
    with_scores,
)
from tftrain.tasks.losses import masked_mean, smooth_labels, softmax_cross_entropy

_DRAWN_KEY_FRAMES = 8


class ActionTask(Task):
    """Classifies what each person in a clip does, given that person's box.

    Examples and predictions have `data.max_boxes` rows of "boxes" and of multi-hot "labels". Their
    "real" is the box mask, which is 1 for a person and 0 for padding.
    """

    unit = "clips"

    @override
    def find_classes(self) -> Sequence[str]:
        return self._layout.classes()

    @override
    def open_split(self, name: str) -> Split:
        config = self.config
        class_count = len(self.classes)
        source, clips = self._layout.annotations(name, self.classes)
        if not self._is_multi_label:
            _check_one_label_each(source, clips)
        data = config.data
        description = self._layout.describe(name)
        if name == "train":
            return TrainingActions(clips, source, class_count, data, description=description)
        if not config.eval.boxes:
            return EvaluationActions(clips, source, class_count, data, description=description)
        videos = {clip.key.video for clip in clips}
        detected = self._layout.detections(Path(config.eval.boxes), config.eval.min_score, videos)
        description += f"; the boxes to classify are those of {config.eval.boxes}"
        return EvaluationActions(
            detected, source, class_count, data, truth=clips, description=description
        )

    @override
    def build_model(self) -> keras.Model:
        network = from_keys(VideoResNet, self.config.model)
        return box_classifier(network, len(self.classes), self.config.model.grid)

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns means over the tower's people. A sigmoid loss is summed over the classes."""
        return self.losses_from_outputs(_logits(model, batch, training=True), batch)

    def losses_from_outputs(self, outputs: tf.Tensor, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns what `losses` does, from the model's outputs. Extend it to add a loss.

        Args:
            outputs: The logits, [batch, boxes, classes].
            batch: "clip", "boxes", the multi-hot "labels", and "real", which is 0 for padding.
        """
        logits = outputs
        box_mask = batch["real"] > 0
        multi_hot = tf.where(box_mask[..., None], tf.cast(batch["labels"], tf.float32), 0.0)
        smoothing = self.config.train.label_smoothing
        if self._is_multi_label:
            targets = smooth_labels(multi_hot, smoothing, outcomes=2)
            losses = tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), -1)
            is_right = tf.cast((logits > 0) == (multi_hot > 0), tf.float32)
            metrics = {
                "element_accuracy": tf.reduce_mean(is_right, -1),
                "all_correct": tf.reduce_min(is_right, -1),
            }
        else:
            losses = softmax_cross_entropy(logits, multi_hot, smoothing)
            is_right = tf.argmax(logits, -1) == tf.argmax(multi_hot, -1)
            metrics = {"accuracy": tf.cast(is_right, tf.float32)}
        loss = masked_mean(losses, box_mask)
        means = {name: masked_mean(values, box_mask) for name, values in metrics.items()}
        return {"class": loss}, means

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        annotations = {name: batch[name] for name in ("boxes", "labels", "real")}
        return annotations | {"logits": _logits(model, batch, training=False)}

    @override
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        """Leads with frame-mAP for several labels or a detector's boxes, or else with accuracy."""
        assert isinstance(split, EvaluationActions)
        box_mask = predictions["real"] > 0
        keys = _frame_keys(predictions, split)
        boxes = predictions["boxes"][box_mask]
        detections = Boxes.from_scores(keys, boxes, self._probabilities(predictions)[box_mask])
        counts = {"boxes": len(keys), "examples": len(set(keys))}
        if split.truth is not None:  # A detector's boxes have no labels of their own.
            truth = _true_boxes(split.truth, len(self.classes))
            return {"map": frame_map(truth, detections)} | counts

        multi_hot = predictions["labels"][box_mask]
        logits = predictions["logits"][box_mask]
        ranking = {"map": frame_map(Boxes.from_multi_hot(keys, boxes, multi_hot), detections)}
        per_box = box_metrics(logits, multi_hot, multi_label=self._is_multi_label)
        if self._is_multi_label:
            return ranking | per_box | counts
        return per_box | ranking | counts

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        self.write_answers(predictions, split, folder / "results.csv")

    @override
    def write_answers(self, predictions: Arrays, split: Split, path: Path) -> None:
        """Writes CSV in AVA's form, where a table's classes count from 1, or JSON with names."""
        people = self._scored_people(predictions, split)
        if is_csv(path):
            action_ids = self.config.data.action_ids or range(1, len(self.classes) + 1)
            write_results(path, people, action_ids)
            return
        entries = [
            {
                "video": person.key.video,
                "time": person.key.time,
                "box": person.box.tolist(),
                "scores": dict(zip(self.classes, person.scores, strict=True)),
            }
            for person in people
        ]
        write_json(path, entries)

    @override
    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        scores = self._probabilities(predictions)
        box_mask = predictions["real"] > 0
        tiles = []
        for row in canvas.evenly_spaced(len(scores), _DRAWN_KEY_FRAMES):
            example = split.load(predictions["index"][row], np.random.default_rng(0))
            people = np.flatnonzero(box_mask[row])
            captions = [
                self._caption(scores[row, person], example["labels"][person]) for person in people
            ]
            tiles.append(key_frame(example["clip"], example["boxes"][people], captions))
        pictures = {"key_frames": canvas.grid(tiles, columns=4)}
        if not self._is_multi_label and not self.config.eval.boxes:
            predicted = scores[box_mask].argmax(axis=1)
            labels = predictions["labels"][box_mask].argmax(axis=1)
            pictures["confusion"] = confusion_matrix(predicted, labels, self.classes)
        return pictures

    @override
    def draw_example(self, example: Example) -> np.ndarray:
        box_mask = example["real"] > 0
        captions = [
            [CaptionLine(self._class_names(multi_hot), canvas.BLACK)]
            for multi_hot in example["labels"][box_mask]
        ]
        return key_frame(example["clip"], example["boxes"][box_mask], captions)

    @override
    def open_inputs(self, path: Path) -> Split:
        clips = clips_to_classify(path, self.config)
        return EvaluationActions(clips, path, len(self.classes), self.config.data)

    @override
    def serving_example(self) -> Arrays:
        data = self.config.data
        rng = np.random.default_rng(0)
        top_left = rng.uniform(0, 0.5, (SERVING_BATCH_SIZE, data.max_boxes, 2))
        bottom_right = top_left + 0.4
        boxes = np.concatenate([top_left, bottom_right], axis=-1).astype(np.float32)
        return {"clips": random_pixels(data.frames, *sides(data.crop)), "boxes": boxes}

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        boxes = inputs["boxes"]
        batch = {"clip": inputs["clips"], "boxes": boxes, "real": tf.ones_like(boxes[..., 0])}
        logits = _logits(model, batch, training=False)
        return with_scores(logits, multi_label=self._is_multi_label)

    @override
    def _report_obstacle(self) -> str:
        if self.config.eval.boxes:
            return "The boxes of eval.boxes have no labels. Pass --config.eval.boxes= to clear it."
        if is_users_method(self, "predict") and is_users_method(self, "draw"):
            return "The task has a predict of its own."
        return ""

    @override
    def _analyze(self, predictions: Arrays, split: Split) -> Analysis:
        """An example of the analysis is a person."""
        box_mask = predictions["real"] > 0
        rows, _ = np.nonzero(box_mask)
        boxes = predictions["boxes"][box_mask]

        def name_of(person: int) -> str:
            corners = " ".join(f"{value:.3f}" for value in boxes[person])
            return f"{split.name(predictions['index'][rows[person]])}, box {corners}"

        multi_hot = predictions["labels"][box_mask]
        labels = multi_hot if self._is_multi_label else multi_hot.argmax(1)
        analysis = Analysis(self.classes, name_of, len(rows))
        analysis.add(np.arange(len(rows)), self._probabilities(predictions)[box_mask], labels)
        return analysis

    @override
    def _analysis_to_show(self, predictions: Arrays, split: Split) -> Analysis | None:
        # With a `draw` of the user's, the predictions need not be ours.
        if self._report_obstacle() or is_users_method(self, "draw"):
            return None
        return self._analyze(predictions, split)

    @override
    def _preprocessing(self) -> Preprocessing:
        return for_key_frames(self.config.data, self.serving_example()["boxes"])

    @override
    def _keys_from_data(self) -> dict[str, Any]:
        return {
            "data.multi_label": self._is_multi_label,
            "data.action_ids": self._layout.action_ids(),
        }

    @functools.cached_property
    def _is_multi_label(self) -> bool:
        """A stored run's config says it, so that the run predicts without its data."""
        if self.config.data.multi_label is not None:
            return self.config.data.multi_label
        return self._layout.multi_label

    @functools.cached_property
    def _layout(self) -> ActionLayout:
        data = self.config.data
        multi_label = bool(data.multi_label)
        synthetic_name = "actors-multi-1" if multi_label else "actors-single-1"
        write = functools.partial(write_actors, multi_label=multi_label)
        return find_layout(data_root(data, synthetic_name, write), data)

    def _probabilities(self, predictions: Arrays) -> np.ndarray:
        """[examples, data.max_boxes, classes]."""
        logits = predictions["logits"]
        return sigmoid(logits) if self._is_multi_label else softmax(logits)

    def _scored_people(self, predictions: Arrays, split: Split) -> list[ScoredPerson]:
        assert isinstance(split, EvaluationActions)
        box_mask = predictions["real"] > 0
        keys = _frame_keys(predictions, split)
        boxes = predictions["boxes"][box_mask]
        scores = self._probabilities(predictions)[box_mask].tolist()
        return list(map(ScoredPerson, keys, boxes, scores))

    def _class_names(self, multi_hot: np.ndarray) -> str:
        return ", ".join(self.classes[number] for number in classes_in(multi_hot))

    def _caption(self, scores: np.ndarray, multi_hot: np.ndarray) -> list[CaptionLine]:
        """Names the predicted classes in green if right, or in red above the true ones."""
        predicted = scores > 0.5 if self._is_multi_label else scores == scores.max()
        names = self._class_names(predicted)
        if not multi_hot.any():  # There is no truth to compare with.
            return [CaptionLine(names, canvas.BLACK)]
        if np.array_equal(predicted, multi_hot):
            return [CaptionLine(names, canvas.GREEN)]
        truth = f"true: {self._class_names(multi_hot)}"
        return [CaptionLine(names, canvas.RED), CaptionLine(truth, canvas.BLACK)]


def _logits(model: keras.Model, batch: Tensors, *, training: bool) -> tf.Tensor:
    """[clips, boxes, classes]."""
    return model([batch["clip"], batch["boxes"], batch["real"]], training=training)


def _check_one_label_each(source: Path, clips: Sequence[AnnotatedClip]) -> None:
    for clip in clips:
        if any(len(classes) != 1 for classes in clip.labels):
            raise InputError(
                f"{source}: somebody in {clip.key.video} at {clip.key.time:g} does not have "
                "exactly one label. Set data.multi_label=true."
            )


def _frame_keys(predictions: Arrays, split: EvaluationActions) -> list[FrameKey]:
    """The key frame of each person, in the order in which the box mask selects people."""
    rows, _ = np.nonzero(predictions["real"] > 0)
    return [split.clip_of(index).key for index in predictions["index"][rows]]


def _true_boxes(clips: Sequence[AnnotatedClip], class_count: int) -> Boxes:
    keys: list[FrameKey] = []
    labels: list[Sequence[int]] = []
    for clip in clips:
        keys += [clip.key] * len(clip.labels)
        labels += clip.labels
    boxes = np.concatenate([clip.boxes for clip in clips])
    return Boxes.from_multi_hot(keys, boxes, as_multi_hot(labels, class_count))
