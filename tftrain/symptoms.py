"""Signs in the training records that a run learns nothing, and when to warn of them."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tftrain.console import log

_NEAR_CHANCE = 0.98  # Of the loss of guessing.
# After its warm-up, a run has this long to get going: a share of its length, within two limits.
_GRACE_SHARE = 0.25
_MIN_GRACE_STEPS = 100
_MAX_GRACE_STEPS = 2000


@dataclasses.dataclass(frozen=True)
class Symptom:
    """A range in which a field of the training records should not stay.

    Attributes:
        field: Such as "loss/class". A record that lacks it shows no symptom.
        is_bad: Whether a value is in that range.
        message: The warning, with {value} and {steps} to be filled in.
    """

    field: str
    is_bad: Callable[[float], bool]
    message: str


def loss_at_chance(field: str, class_counts: np.ndarray, smoothing: float) -> Symptom:
    """Returns the symptom of a softmax that does no better than by ignoring its input."""
    shares = (1 - smoothing) * class_counts / class_counts.sum() + smoothing / len(class_counts)
    shares = shares[shares > 0]
    chance = float(-np.sum(shares * np.log(shares)))
    return Symptom(
        field,
        lambda loss: loss > _NEAR_CHANCE * chance,
        f"The loss has been at chance for {{steps:,}} steps: it is {{value:.3g}}, and guessing by "
        f"the classes' frequencies gives {chance:.3g}. Try another optimizer.lr, or pretrained "
        "weights, and look at the examples and their labels with check --contact_sheet.",
    )


class SymptomWatch:
    """Warns, once for each, of symptoms that last too long.

    Args:
        symptoms: The task's.
        first_step: Where this process starts.
        warmup_steps: The length of the warm-up, which does not count.
        steps: The length of the run.
    """

    def __init__(
        self, symptoms: Sequence[Symptom], first_step: int, warmup_steps: float, steps: int
    ) -> None:
        self._grace = np.clip(_GRACE_SHARE * steps, _MIN_GRACE_STEPS, _MAX_GRACE_STEPS)
        self._since = dict.fromkeys(symptoms, max(first_step, round(warmup_steps)))

    def review(self, record: Mapping[str, Any]) -> None:
        """Takes the next training record."""
        step = record["step"]
        for symptom, since in list(self._since.items()):
            value = record.get(symptom.field)
            if value is None or not symptom.is_bad(value):
                self._since[symptom] = max(since, step)
            elif step - since >= self._grace:
                log.warning(symptom.message.format(value=value, steps=step - since))
                del self._since[symptom]
