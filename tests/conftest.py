"""What all tiers share: a cache of their own, the real data sets, and the rule for skips.

tests/unit needs no TensorFlow. The other tiers start it in their own conftest.py.
"""

import os
import urllib.error
import urllib.request
import uuid
from pathlib import Path

import hypothesis
import pytest
from huggingface_hub import constants, hf_hub_url

from support import s3
from support.relay import Relay
from tftrain import console, stores

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Or an S3 client that finds no keys would ask the cloud's metadata address for some.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

_UNIT_TESTS = Path(__file__).parent / "unit"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Puts the unit tests into `make quick`, but for those that read the real data sets."""
    for item in items:
        if _UNIT_TESTS in item.path.parents and "real_data" not in item.fixturenames:
            item.add_marker(pytest.mark.quick)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With TFTRAIN_TEST_NO_SKIPS=1, a test that would be skipped fails with its reason."""
    report = yield
    if report.skipped and os.environ.get("TFTRAIN_TEST_NO_SKIPS") == "1":
        report.outcome = "failed"
        report.longrepr = f"TFTRAIN_TEST_NO_SKIPS is set. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache. All workers share one, so data is made once."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    os.environ["TFTRAIN_CACHE"] = str(folder / "cache")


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


@pytest.fixture(scope="session")
def s3_server():
    with s3.serving("bucket") as server:
        yield server


@pytest.fixture
def relay(s3_server, monkeypatch):
    """Leads this test's requests, and its child processes', through a relay that it may upset."""
    with Relay(s3_server.port) as relay:
        for name, value in s3.Server(relay.port).environment().items():
            monkeypatch.setenv(name, value)
        stores.forget_connections()
        yield relay
        stores.forget_connections()


@pytest.fixture
def no_back_off(monkeypatch):
    monkeypatch.setattr(stores, "_BACK_OFF_SECONDS", (0, 0, 0))


@pytest.fixture
def url(relay):
    """A folder on the server that no other test has."""
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def reachable_hub():
    """Asks without tftrain's downloader, so that a fault in that cannot pass for no network."""
    if constants.HF_HUB_OFFLINE:
        pytest.skip("needs the Hugging Face Hub, and HF_HUB_OFFLINE is set")
    url = hf_hub_url("timm/resnet18.a1_in1k", "config.json")
    try:
        urllib.request.urlopen(url, timeout=30).close()
    except urllib.error.HTTPError:
        pass  # The hub answered.
    except OSError as error:
        pytest.skip(f"cannot reach {url}: {error}")
