"""The manual's scorer, in a whole run."""

import keras
import numpy as np
import pytest
from sklearn.metrics import jaccard_score

from tests.configs import make_config
from tests.helpers import records, state, train_task
from tests.system.test_docs import blocks
from tftrain import Split


class Masks(Split):
    """Ten images of one channel, which is the class of each pixel."""

    masks = np.random.default_rng(0).integers(21, size=(10, 8, 8))

    def __len__(self):
        return len(self.masks)

    def load(self, index, rng):
        return {"image": self.masks[index], "mask": self.masks[index]}


def test_the_manuals_segmentation_gets_the_iou_of_scikit_learn(tmp_path):
    manual = {}
    exec(blocks("docs/evaluation.md", "python")[0], manual)

    class Completed(manual["Segmentation"]):
        def open_split(self, name):
            return Masks()

        def build_model(self):
            return keras.Sequential([keras.Input((8, 8)), keras.layers.Embedding(21, 21, name="e")])

        def losses(self, model, batch):
            logits = model(batch["image"])
            loss = keras.ops.sparse_categorical_crossentropy(
                batch["mask"], logits, from_logits=True
            )
            return {"class": keras.ops.mean(loss)}, {}

    config = make_config(train__steps=2, eval__every=1, optimizer__lr=0.3)
    run = train_task(Completed(config), tmp_path, devices=2)
    for step, record in zip((1, 2), records(run, "eval"), strict=True):
        predicted = state(run, step)["model/e/embeddings"].argmax(axis=1)[Masks.masks]
        expected = jaccard_score(Masks.masks.ravel(), predicted.ravel(), average="macro")
        assert 0 < expected < 1
        assert record["mean_iou"] == pytest.approx(expected)
