"""The base class of the classifiers whose examples may have several labels: images and videos."""

import numpy as np
import tensorflow as tf

from tftrain.data.labels.column_values import IGNORED, PRESENT
from tftrain.data.labels.listing import Listing
from tftrain.data.labels.multi_label import MultiLabelListing
from tftrain.data.labels.multi_label_layout import MultiLabelLayout
from tftrain.errors import InputError
from tftrain.task import Tensors
from tftrain.tasks.classifier import Classifier
from tftrain.tasks.losses import sigmoid_loss, smooth_labels
from tftrain.tasks.mixing import mixed_targets, partners


class TakesSeveralLabels(Classifier):
    """With several, a "label" is a row of 1, 0 and -1 for present, absent and ignored."""

    _detected_multi_label: bool | None = None

    @property
    def _is_multi_label(self) -> bool | None:
        """What the config says, or else what the first split that was opened has shown."""
        stated = self.config.data.get("multi_label")  # A user's subclass may lack the key.
        return self._detected_multi_label if stated is None else stated

    def _labels_of(self, listing: Listing) -> np.ndarray:
        """Returns class numbers [n], or with several labels per example, multi-hot [n, classes]."""
        has_several = isinstance(listing, MultiLabelListing)
        if self._is_multi_label is None:
            self._detected_multi_label = has_several
            if isinstance(self.layout, MultiLabelLayout):  # So that the other split is read alike.
                self.layout.multi_label = has_several
        if has_several and not self._is_multi_label:
            raise InputError(
                f"{listing.source} has several labels per example. Set data.multi_label=true."
            )
        labels = listing.labels(self.classes)
        if self._is_multi_label and not has_several:
            one_hot = labels[:, None] == np.arange(len(self.classes))
            return one_hot.astype(np.int8)
        return labels

    def _sigmoid_loss(
        self, logits: tf.Tensor, batch: Tensors, gamma: float = 0, alpha: float | None = None
    ) -> tf.Tensor:
        """Returns the loss of a batch with several labels. `sigmoid_loss` explains the rest."""
        targets = mixed_targets(tf.cast(batch["label"] == PRESENT, tf.float32), batch)
        label_mask = batch["label"] != IGNORED
        if "mix" in batch:
            label_mask &= partners(label_mask)
        smoothed = smooth_labels(targets, self.config.train.label_smoothing, outcomes=2)
        return sigmoid_loss(logits, smoothed, label_mask, gamma, alpha)

    def _likely_classes(self, is_likely: np.ndarray) -> list[list[str]]:
        """Names each example's classes, from bool [n, classes]."""
        names = np.array(self.classes, object)
        return [names[row].tolist() for row in is_likely]
