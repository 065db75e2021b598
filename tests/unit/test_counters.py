"""The means that a training record shows, and the counters as a checkpoint stores them."""

import dataclasses
import math

from tftrain.engine.training.counters import RunCounters


def test_a_mean_is_of_the_finite_values_since_the_last_one():
    counters = RunCounters()
    counters.add({"loss": 100.0})
    counters.take_means()
    for loss in (1.0, math.nan, 2.0, math.inf):
        counters.add({"loss": loss, "grad_norm": math.nan})
    means = counters.take_means()
    assert means["loss"] == 1.5
    assert math.isnan(means["grad_norm"])


def test_the_fields_are_those_that_the_first_release_stored():
    stored = {
        "skipped": 1,
        "overflows": 2,
        "unreadable": 3,
        "sums": {"loss": 4.0},
        "counts": {"loss": 5},
    }
    assert dataclasses.asdict(RunCounters(**stored)) == stored
