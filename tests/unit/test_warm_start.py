"""Matching arrays to variables, and the report on both sides."""

import numpy as np
import pytest

from tftrain.errors import InputError
from tftrain.weights.warm_start import warm_start

MODEL = {"kernel": np.zeros((2, 2)), "bias": np.zeros(2), "head": np.zeros((2, 5))}


def test_the_report_lists_both_sides():
    offered = {"kernel": np.ones((2, 2)), "head": np.ones((2, 3)), "extra": np.ones(1)}
    report = warm_start(MODEL, offered, "file", inflated=["kernel", "head"])
    assert report.summary().splitlines() == [
        "  loaded: 1",
        "  missing: 1 (bias)",
        "  unused: 1 (extra)",
        "  other shape: 1 (head is (2, 3) there and (2, 5) here)",
        "  reshaped: 1 (kernel)",
    ]


def test_a_source_of_which_only_a_bias_fits_is_refused():
    with pytest.raises(InputError, match="Nothing in file fits"):
        warm_start(MODEL, {"bias": np.ones(2)}, "file")


def test_a_bias_is_enough_for_a_model_without_kernels():
    report = warm_start({"bias": np.zeros(2)}, {"bias": np.ones(2)}, "file")
    assert list(report.loaded) == ["bias"]


def test_non_finite_values_are_refused():
    with pytest.raises(InputError, match="non-finite values in bias"):
        warm_start(MODEL, {"kernel": np.ones((2, 2)), "bias": np.array([0, np.inf])}, "file")
