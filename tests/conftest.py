"""One TensorFlow with four logical CPUs for all tests, and data that they share."""

import os
from pathlib import Path

import hypothesis
import pytest

from tftrain import console, runtime

runtime.import_tensorflow()

import tensorflow as tf  # noqa: E402

from tftrain.engine.distribute.devices import claim_devices  # noqa: E402

claim_devices("cpu:4")
tf.config.list_logical_devices()  # Starts TensorFlow, which fixes them.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TFTRAIN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def shown_log():
    console.show_log()


@pytest.fixture(scope="session")
def real_data():
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("TFTRAIN_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("needs the real data sets; set TFTRAIN_TEST_DATA")
    return folder
