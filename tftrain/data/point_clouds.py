"""What the tasks that read point clouds share."""

import numpy as np


def resample(points: np.ndarray, count: int, rng: np.random.Generator | None = None) -> np.ndarray:
    """Draws `count` rows of [n, channels], and repeats them only if there are too few.

    Without `rng`, it draws the same rows every time. An empty cloud gives zeros.
    """
    if not len(points):
        return np.zeros((count, points.shape[1]), points.dtype)
    rng = rng or np.random.default_rng(0)
    order = rng.permutation(len(points))
    return np.take(points, np.resize(order, count), 0)


def describe_resampling(count: int) -> dict[str, object]:
    """Describes `resample` without `rng`, as a step of an export's preprocessing."""
    return {
        "count": count,
        "rule": "Of n points, take the rows numpy.resize(numpy.random.default_rng(0)"
        ".permutation(n), count). Any other random choice does as well.",
    }
