"""Classification metrics work through the logits in blocks, which leave no trace in the result."""

import numpy as np
import pytest

from tests.peak_memory import with_peak_memory
from tftrain.metrics import classification
from tftrain.metrics.precision import multi_label_metrics

rng = np.random.default_rng(0)
LOGITS = rng.normal(size=(3000, 200)).astype(np.float32)
LABELS = rng.integers(200, size=3000)
MULTI_HOT = rng.integers(-1, 2, size=LOGITS.shape, dtype=np.int8)


def accuracy_and_loss(logits, labels):
    return classification.accuracy_and_loss(classification.outcomes_of(logits, labels))


@pytest.mark.parametrize(
    ("measure", "logits", "labels"),
    [
        (accuracy_and_loss, LOGITS, LABELS),
        (accuracy_and_loss, LOGITS.reshape(-1, 2, 200), LABELS[:1500]),
        (multi_label_metrics, LOGITS, MULTI_HOT),
    ],
)
def test_blocks_take_little_memory_and_change_no_bit(monkeypatch, measure, logits, labels):
    monkeypatch.setattr(classification, "_BLOCK_VALUES", logits.size)
    at_once = measure(logits, labels)
    monkeypatch.setattr(classification, "_BLOCK_VALUES", 20_000)
    in_blocks, peak = with_peak_memory(measure, logits, labels)
    assert in_blocks == at_once
    assert peak < logits.nbytes / 4
