"""When a run is told that it learns nothing."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from tftrain.symptoms import SymptomWatch, loss_at_chance

COIN = loss_at_chance("loss", np.array([1, 1]), smoothing=0)


def test_chance_is_the_loss_of_guessing_the_classes_frequencies():
    chance = log_loss([0] * 9 + [1], [[0.9, 0.1]] * 10)
    symptom = loss_at_chance("loss", np.array([9, 1, 0]), smoothing=0)
    assert symptom.is_bad(0.99 * chance)
    assert not symptom.is_bad(0.95 * chance)


@pytest.mark.parametrize(
    ("loss_at", "warned_steps"),
    [
        (lambda step: 0.7, [350]),  # A quarter of the run after its warm-up.
        (lambda step: 0.7 if step < 300 else 0.5, []),
        (lambda step: 0.5 if step < 500 else 0.7, [700]),
        (lambda step: 0.5 if step % 200 == 0 else 0.7, []),
    ],
)
def test_only_a_lasting_symptom_gets_a_warning_and_only_one(capsys, loss_at, warned_steps):
    watch = SymptomWatch([COIN], first_step=0, warmup_steps=100, steps=1000)
    warned = []
    for step in range(50, 1001, 50):
        watch.review({"step": step, "loss": loss_at(step)})
        if "at chance for 250 steps: it is 0.7" in capsys.readouterr().out:
            warned.append(step)
    assert warned == warned_steps
