"""Measures what a call allocates, NumPy's arrays included."""

import tracemalloc


def with_peak_memory(function, *arguments):
    """Returns the function's result, and the most bytes that it held at once."""
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
