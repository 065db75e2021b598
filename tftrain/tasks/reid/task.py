"""Re-identification: embeddings in which images of one identity lie close together."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from typing_extensions import override

from tftrain import canvas
from tftrain.config.rules import factors, select
from tftrain.data.images.listing import unlabelled_images
from tftrain.data.images.splits import EvaluationImages
from tftrain.data.npy import read_npy
from tftrain.data.roots import data_root
from tftrain.data.transforms import sides
from tftrain.errors import InputError
from tftrain.inquiry import Inquiry
from tftrain.metrics.retrieval import retrieval_metrics
from tftrain.models.embedder import embedder
from tftrain.outputs import write_by_name
from tftrain.preprocessing import Preprocessing
from tftrain.symptoms import Symptom, loss_at_chance
from tftrain.task import Arrays, Example, Split, Tensors
from tftrain.tasks.backbones import TakesBackbone
from tftrain.tasks.common import random_pixels
from tftrain.tasks.losses import accuracy, softmax_loss
from tftrain.tasks.reid.layouts import ReidLayout
from tftrain.tasks.reid.losses import pair_loss, proxy_nca_loss, spread, triplet_loss
from tftrain.tasks.reid.pictures import rank_lists
from tftrain.tasks.reid.search import Search
from tftrain.tasks.reid.splits import IdentityImages, RetrievalSplit
from tftrain.tasks.reid.synthetic import write_identities
from tftrain.tasks.views import Views, for_images

LOSSES = ("pair", "proxy_nca", "softmax", "triplet")
_LOSSES_THAT_NEED_MATCHES = ("pair", "triplet")  # They need a tower to repeat an identity.
_PICTURE_HEIGHT = 128
_COLLAPSE = Symptom(
    "metric/spread",
    lambda distance: distance < 0.05,
    "The embeddings have collapsed: for {steps:,} steps they have lain about {value:.2g} from "
    "their mean. Set model.bn_neck=true, add softmax to train.losses, or lower optimizer.lr.",
)


class ReidTask(TakesBackbone):
    """Learns an embedding of images, and scores it by searching among identities it never saw.

    The classes are the training identities. Only the losses that `train.losses` selects are
    built, since all but the triplet loss have variables.
    """

    unit = "images"

    @override
    def find_classes(self) -> Sequence[str]:
        if self._layout.native_split("train"):
            return self._layout.listing("train").classes()  # Without any that are held out.
        return self._layout.classes()

    @override
    def open_split(self, name: str) -> Split:
        if name == "eval":
            return RetrievalSplit(self._layout, self.config)
        listing = self._layout.listing(name)
        return IdentityImages(listing, self.classes, self.config.data, self._sampler_name)

    @override
    def build_model(self) -> keras.Model:
        keys = self.config.model
        size = sides(self.config.data.crop)
        backbone = self._backbone((*size, 3))
        identities = len(self.classes) * self.config.data.turns
        losses = list(self._loss_weights)
        # A user's subclass may have a config from before these keys.
        newer = {name: keys[name] for name in ("bn_neck", "stripes") if name in keys}
        return embedder(backbone, size, keys.embedding, keys.dropout, identities, losses, **newer)

    @override
    def first_weights(self) -> Arrays:
        """Returns the initial proxies, if `model.proxies` names any and a loss uses them."""
        path = self.config.model.proxies
        if not path or "proxy_nca" not in self._loss_weights:
            return {}
        try:
            return {"proxy_nca/proxies": read_npy(Path(path)).astype(np.float32)}
        except (OSError, ValueError) as error:
            raise InputError(
                f"model.proxies is {path}, which is not a .npy file of numbers: {error}"
            ) from None

    @override
    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        return self.losses_from_outputs(model(batch["image"], training=True), batch)

    def losses_from_outputs(self, outputs: Tensors, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns what `losses` does, from the model's outputs. Extend it to add a loss.

        Args:
            outputs: "embedding", [batch, width], and with the softmax loss its logits, "softmax",
                which with several `model.stripes` are [batch, stripes, identities].
            batch: "image", and the identity's number "label".
        """
        labels = batch["label"]
        losses = {
            name: weight * self._loss(name, outputs, labels)
            for name, weight in self._loss_weights.items()
        }
        metrics = {"spread": spread(self._compared_embeddings(outputs))}
        if "softmax" in outputs:
            metrics["accuracy"] = accuracy(*_each_stripe(outputs["softmax"], labels))
        elif "proxy_nca" in outputs:  # The nearest proxy is the predicted identity.
            metrics["accuracy"] = accuracy(-outputs["proxy_nca"], labels)
        return losses, metrics

    @override
    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        return self.serve(model, {"images": batch["views"][:, 0]})

    @override
    def serving_example(self) -> Arrays:
        return {"images": random_pixels(*sides(self.config.data.crop))}

    @override
    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        """Returns an "embedding" whose Euclidean distances rank as `eval.distance` does."""
        images = inputs["images"]
        embedding = model(images, training=False)["embedding"]
        if self.config.eval.get("flip"):
            mirrored = model(tf.reverse(images, axis=[2]), training=False)["embedding"]
            embedding = (embedding + mirrored) / 2
        if self.config.eval.distance == "cosine":
            embedding = tf.math.l2_normalize(embedding, -1)
        return {"embedding": embedding}

    @override
    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        assert isinstance(split, RetrievalSplit)
        indices = predictions["index"]
        results = [
            retrieval_metrics(
                predictions["embedding"],
                split.labels[indices],
                split.cameras[indices],
                trial.queries[indices],
                trial.gallery[indices],
            )
            for trial in split.trials
        ]
        means = {}
        for name in results[0]:
            means[name] = float(np.mean([result[name] for result in results]))
        return means

    @override
    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        embeddings = predictions["embedding"].tolist()
        write_by_name(folder / "embedding.json", split, predictions, embeddings)

    @override
    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        assert isinstance(split, RetrievalSplit)
        indices = predictions["index"]
        trial = split.trials[0]
        return rank_lists(
            predictions["embedding"],
            split.labels[indices],
            split.cameras[indices],
            trial.queries[indices],
            trial.gallery[indices],
            picture_of=lambda row: split.resized(indices[row]),
        )

    @override
    def draw_example(self, example: Example) -> np.ndarray:
        name = self.classes[example["label"] % len(self.classes)]  # The same for each rotation.
        picture = canvas.resized_to_height(example["image"], _PICTURE_HEIGHT)
        return canvas.captioned(picture, (name, canvas.BLACK))

    @override
    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled_images(path, self.config.data)
        labels = np.zeros(len(listing.items), int)
        return EvaluationImages(listing, labels, self.config.data)

    @override
    def _preprocessing(self) -> Preprocessing:
        return for_images(Views.of(self.config.data))

    @override
    def _search(self, queries: Path, gallery: Path, top: int) -> Inquiry:
        return Search(queries, gallery, top, self.config)

    @override
    def _feature_obstacle(self) -> str:
        if self.config.eval.get("flip"):
            return "eval.flip mirrors the pixels"
        return super()._feature_obstacle()

    @override
    def _symptoms(self, split: Split) -> Sequence[Symptom]:
        symptoms = [_COLLAPSE]
        if self._loss_weights.get("softmax") == 1:
            identities = np.ones(len(self.classes) * self.config.data.turns)
            if self._sampler_name == "shuffle" and isinstance(split, IdentityImages):
                identities = np.bincount(split.labels)
            smoothing = self.config.train.label_smoothing
            symptoms.append(loss_at_chance("loss/softmax", identities, smoothing))
        return symptoms

    def _compared_embeddings(self, outputs: Tensors) -> tf.Tensor:
        """The triplet loss goes by distance. To the others, the embeddings' scale is nothing."""
        if "triplet" in self._loss_weights:
            return outputs.get("before_neck", outputs["embedding"])
        return tf.math.l2_normalize(outputs["embedding"], -1)

    def _loss(self, name: str, outputs: Tensors, labels: tf.Tensor) -> tf.Tensor:
        train = self.config.train
        if name == "pair":
            return pair_loss(outputs["pair"], labels, neighbours_only=self._sampler_name == "pair")
        if name == "proxy_nca":
            return proxy_nca_loss(outputs["proxy_nca"], labels)
        if name == "softmax":
            return softmax_loss(*_each_stripe(outputs["softmax"], labels), train.label_smoothing)
        return triplet_loss(self._compared_embeddings(outputs), labels, train.margin)

    @functools.cached_property
    def _layout(self) -> ReidLayout:
        data = self.config.data
        return ReidLayout(data_root(data, "identities-1", write_identities), data)

    @functools.cached_property
    def _loss_weights(self) -> dict[str, float]:
        """The selected losses, in the order of `LOSSES`, and the weight of each."""
        selected = select(LOSSES, self.config.train.losses, "train.losses")
        weights = factors(self.config.train.loss_weights, "train.loss_weights")
        for name in weights:
            if name not in LOSSES:
                raise InputError(f"train.loss_weights names {name!r}. Use {', '.join(LOSSES)}.")
        return {name: weights.get(name, 1.0) for name in selected}

    @property
    def _sampler_name(self) -> str:
        """The value of `data.sampler`, with auto replaced by what the losses need."""
        name = self.config.data.sampler
        losses = list(self._loss_weights)
        need_matches = [loss for loss in losses if loss in _LOSSES_THAT_NEED_MATCHES]
        if name == "shuffle" and need_matches:
            raise InputError(f"The {need_matches[0]} loss needs data.sampler=pk, pair or auto.")
        if name != "auto":
            return name
        if losses == ["pair"]:
            return "pair"
        return "pk" if need_matches else "shuffle"


def _each_stripe(logits: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Makes each stripe of logits, [batch, stripes, identities], a row with its image's label."""
    if logits.shape.rank == 2:
        return logits, labels
    _, stripes, identities = logits.shape
    return tf.reshape(logits, [-1, identities]), tf.repeat(labels, stripes)
