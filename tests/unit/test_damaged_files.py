"""Each parser gives a result or an InputError, however its file is cut, spliced or overwritten."""

import contextlib
import importlib
import pkgutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests import fuzzing
from tftrain import InputError

TARGETS = [module.name for module in pkgutil.iter_modules(fuzzing.__path__)]
AWKWARD_BYTES = [
    b"\0",
    b"\n",
    b"\r",
    b'"',
    b",",
    b"\t",
    b"-",
    b"\xff",
    b"nan",
    b"1e999",
    b"9" * 5000,
]

insertions = st.sampled_from(AWKWARD_BYTES) | st.binary(max_size=8)


def load(name):
    return importlib.import_module(f"tests.fuzzing.{name}")


@st.composite
def damaged(draw, samples):
    """Draws a sample in which a few stretches have been replaced."""
    data = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        length = draw(st.sampled_from([0, 1, 2, 8, len(data)]))
        data = data[:start] + draw(insertions) + data[start + length :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_its_samples_are_valid(name, tmp_path):
    samples = load(name).samples()
    assert samples
    for sample in samples:
        load(name).parse(sample, tmp_path)


@pytest.mark.parametrize("name", TARGETS)
def test_a_damaged_file_gives_a_result_or_an_input_error(name, tmp_path):
    target = load(name)

    @settings(max_examples=150, suppress_health_check=list(HealthCheck))
    @given(damaged(target.samples()))
    def parse(data):
        with contextlib.suppress(InputError):
            target.parse(data, tmp_path)

    parse()
