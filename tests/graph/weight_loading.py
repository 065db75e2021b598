"""Loads a source of weights into a model, as a warm start does."""

from tests.configs import make_config
from tftrain.weights.names import named_weights
from tftrain.weights.sources import load_weights


def load_into(model, source, **keys):
    """Assigns what fits, and returns the report. `keys` override those of a video recipe."""
    report = load_weights(str(source), model, make_config("video/small", **keys))
    weights = named_weights(model)
    for name, value in report.loaded.items():
        weights[name].assign(value)
    return report
