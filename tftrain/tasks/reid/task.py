"""Re-identification: embeddings in which images of one identity lie close together."""

import functools
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tftrain import canvas
from tftrain.config.rules import factors, select
from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.images.splits import EvaluationImages
from tftrain.data.labels.folders import unlabelled
from tftrain.data.labels.layout import data_root
from tftrain.data.transforms import sides
from tftrain.errors import InputError
from tftrain.metrics.retrieval import retrieval_metrics
from tftrain.models.embedder import embedder
from tftrain.models.image_nets import ImageBackbone
from tftrain.outputs import write_by_name
from tftrain.task import Arrays, Example, Split, Task, Tensors
from tftrain.tasks import losses as objectives
from tftrain.tasks.common import from_keys, random_pixels
from tftrain.tasks.reid.layouts import ReidLayout
from tftrain.tasks.reid.pictures import rank_lists
from tftrain.tasks.reid.splits import IdentityImages, RetrievalSplit
from tftrain.tasks.reid.synthetic import write_identities

LOSSES = ("pair", "proxy_nca", "softmax", "triplet")


class ReidTask(Task):
    """Only the losses that `train.losses` selects are built, since three have weights."""

    unit = "images"

    def find_classes(self) -> Sequence[str]:
        layout = self._layout
        return (
            layout.listing("train").classes() if layout.native_split("train") else layout.classes()
        )

    def open_split(self, name: str) -> Split:
        if name == "eval":
            return RetrievalSplit(self._layout, self.config)
        listing = self._layout.listing(name)
        return IdentityImages(listing, self.classes, self.config.data, self._sampling)

    def build_model(self) -> keras.Model:
        keys, size = self.config.model, sides(self.config.data.crop)
        backbone = from_keys(ImageBackbone, keys)
        identities = len(self.classes) * self.config.data.turns
        return embedder(backbone, size, keys.embedding, keys.dropout, identities, self._weights)

    def first_weights(self) -> Arrays:
        keys = self.config.model
        if not keys.proxies or "proxy_nca" not in self._weights:
            return {}
        try:
            return {"proxy_nca/proxies": np.load(keys.proxies).astype(np.float32)}
        except (OSError, ValueError, EOFError, AttributeError) as error:
            raise InputError(
                f"model.proxies is {keys.proxies}, which is not a .npy file of numbers: {error}"
            ) from None

    def losses(self, model: keras.Model, batch: Tensors) -> tuple[Tensors, Tensors]:
        train, labels = self.config.train, batch["label"]
        outputs = model(batch["image"], training=True)
        compute = {
            "pair": lambda: objectives.pair_loss(outputs["pair"], labels, self._sampling == "pair"),
            "proxy_nca": lambda: objectives.proxy_nca_loss(outputs["proxy_nca"], labels),
            "softmax": lambda: objectives.softmax_loss(
                outputs["softmax"], labels, train.label_smoothing
            ),
            "triplet": lambda: objectives.triplet_loss(outputs["embedding"], labels, train.margin),
        }
        losses = {name: weight * compute[name]() for name, weight in self._weights.items()}
        if "softmax" in outputs:
            return losses, {"accuracy": objectives.accuracy(outputs["softmax"], labels)}
        if "proxy_nca" in outputs:
            return losses, {"accuracy": objectives.accuracy(-outputs["proxy_nca"], labels)}
        return losses, {}

    def predict(self, model: keras.Model, batch: Tensors) -> Tensors:
        return self.serve(model, {"images": batch["views"][:, 0]})

    def serving_example(self) -> Arrays:
        return {"images": random_pixels(*sides(self.config.data.crop))}

    def serve(self, model: keras.Model, inputs: Tensors) -> Tensors:
        embedding = model(inputs["images"], training=False)["embedding"]
        is_cosine = self.config.eval.distance == "cosine"
        return {"embedding": tf.math.l2_normalize(embedding, -1) if is_cosine else embedding}

    def score(self, predictions: Arrays, split: Split) -> dict[str, float]:
        assert isinstance(split, RetrievalSplit)
        rows = predictions["index"]
        known = (predictions["embedding"], split.labels[rows], split.cameras[rows])
        trials = [
            retrieval_metrics(*known, queries[rows], gallery[rows])
            for queries, gallery in split.trials
        ]
        return {name: float(np.mean([trial[name] for trial in trials])) for name in trials[0]}

    def write_predictions(self, predictions: Arrays, split: Split, folder: Path) -> None:
        write_by_name(
            folder / "embedding.json", split, predictions, predictions["embedding"].tolist()
        )

    def draw(self, predictions: Arrays, split: Split) -> Arrays:
        assert isinstance(split, RetrievalSplit)
        rows = predictions["index"]
        known = (predictions["embedding"], split.labels[rows], split.cameras[rows])
        queries, gallery = (mask[rows] for mask in split.trials[0])
        return rank_lists(*known, queries, gallery, lambda row: split.resized(rows[row]))

    def draw_example(self, example: Example) -> np.ndarray:
        name = self.classes[example["label"] % len(self.classes)]
        return canvas.captioned(canvas.enlarged(example["image"], 128), (name, canvas.BLACK))

    def open_inputs(self, path: Path) -> Split:
        listing = unlabelled(path, IMAGE_SUFFIXES)
        return EvaluationImages(listing, np.zeros(len(listing.items), int), self.config.data)

    @functools.cached_property
    def _layout(self) -> ReidLayout:
        return ReidLayout(
            data_root(self.config.data, "identities-1", write_identities), self.config.data
        )

    @functools.cached_property
    def _weights(self) -> dict[str, float]:
        """The selected losses, and the weight of each."""
        chosen = select(LOSSES, self.config.train.losses, "train.losses")
        given = factors(self.config.train.loss_weights, "train.loss_weights")
        if unknown := [name for name in given if name not in LOSSES]:
            raise InputError(f"train.loss_weights names {unknown[0]!r}. Use {', '.join(LOSSES)}.")
        return {name: given.get(name, 1.0) for name in chosen}

    @property
    def _sampling(self) -> str:
        asked, needs_groups = self.config.data.sampler, {"pair", "triplet"} & set(self._weights)
        if asked == "shuffle" and needs_groups:
            raise InputError(f"The {min(needs_groups)} loss needs data.sampler=pk, pair or auto.")
        if asked != "auto":
            return asked
        return "pair" if list(self._weights) == ["pair"] else "pk" if needs_groups else "shuffle"
