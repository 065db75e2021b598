"""The downloader, with the hub's real client and a stand-in for the hub on loopback."""

import hashlib
import http.server
import json
import threading
import time
import urllib.parse

import huggingface_hub
import pytest
from huggingface_hub import constants
from huggingface_hub.utils import httpx

from tftrain.errors import InputError
from tftrain.weights import hub

INDEX = json.dumps({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the model owner/model. A file holds its own name, or fails with a status."""

    def do_HEAD(self):
        repository, _, rest = self.path.partition("/resolve/")
        revision, name = map(urllib.parse.unquote, rest.split("/", 1))
        status = self.server.statuses.get(name, 404)
        contents = INDEX if name.endswith(".index.json") else name
        headers = {"X-Repo-Commit": "a" * 40, "Content-Length": len(contents)}
        if (repository, revision) != ("/owner/model", self.server.revision):
            status = 404
            headers["X-Error-Code"] = "RepoNotFound"
        elif name not in self.server.statuses:
            headers["X-Error-Code"] = "EntryNotFound"
        self.send_response(status)
        self.send_header("ETag", hashlib.sha1(name.encode()).hexdigest())
        for header, value in headers.items():
            self.send_header(header, value)
        self.end_headers()
        return contents

    def do_GET(self):
        self.wfile.write(self.do_HEAD().encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Gives a function that puts files on the hub. The client caches in `tmp_path`."""
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)

    def serve_files(*names, revision="main", failures=None):
        server.revision = revision
        server.statuses = dict.fromkeys(names, 200) | (failures or {})

    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield serve_files
        server.shutdown()


def downloaded(source):
    """Returns the names of the weights and of the settings, as their contents give them."""
    files = hub.download(source)
    return [path.read_text() for path in (files.weights, *files.settings)]


def test_safetensors_are_preferred_and_come_with_the_settings_also_offline(
    serve, monkeypatch, capsys
):
    serve("pytorch_model.bin", "model.safetensors", "preprocessor_config.json", "README.md")
    assert downloaded("hf://owner/model") == ["model.safetensors", "preprocessor_config.json"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert downloaded("hf://owner/model") == ["model.safetensors", "preprocessor_config.json"]
    assert "Warning" not in capsys.readouterr().out


def test_an_index_comes_with_its_shards(serve):
    serve("model.safetensors.index.json", "one.safetensors", "two.safetensors", "pytorch_model.bin")
    index = hub.download("hf://owner/model").weights
    parts = [index.with_name(name).read_text() for name in hub.parts_named_in(index)]
    assert parts == ["one.safetensors", "two.safetensors"]


def test_a_model_without_safetensors_gives_its_other_weights(serve):
    serve("pytorch_model.bin")
    assert downloaded("hf://owner/model/") == ["pytorch_model.bin"]


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/12", "refs/convert/onnx", "team%2Fbranch"])
def test_a_revision_and_a_file_can_be_named(serve, revision):
    serve("model.safetensors", "runs/best.pth", revision=revision.replace("%2F", "/"))
    assert downloaded(f"hf://owner/model@{revision}") == ["model.safetensors"]
    assert downloaded(f"hf://owner/model@{revision}/runs/best.pth") == ["runs/best.pth"]


def test_a_file_in_a_folder_comes_with_the_settings_above_it_the_nearest_first(serve):
    names = ["runs/a/best.pth", "runs/a/preprocessor_config.json", "config.json"]
    serve(*names, "runs/b/config.json")
    assert downloaded("hf://owner/model/runs/a/best.pth") == names


@pytest.mark.parametrize(("status", "warns"), [(403, True), (404, False)])
def test_settings_that_may_exist_but_cannot_be_fetched_are_named(serve, capsys, status, warns):
    serve("model.safetensors", failures={"config.json": status})
    assert downloaded("hf://owner/model") == ["model.safetensors"]
    assert ("Cannot tell whether owner/model has a config.json" in capsys.readouterr().out) == warns


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf://model", "should look like hf://"),
        ("hf://owner/other", r"hf://owner/other: 404 Client Error.*\. Check the name"),
        ("hf://owner/model", "Cannot fetch model.safetensors or pytorch_model.bin"),
        ("hf://owner/model/best.pth", "Cannot fetch best.pth of"),
    ],
)
def test_what_cannot_be_fetched_is_an_input_error(serve, source, message):
    serve("config.json")
    with pytest.raises(InputError, match=message):
        hub.download(source)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (httpx.ProxyError("407 Proxy Authentication"), "407 Proxy Auth"),
        (httpx.ReadTimeout(""), "ReadTimeout"),
        (RuntimeError("Data processing error.\nA long explanation."), "Data processing error"),
    ],
)
def test_a_failure_below_the_client_is_an_input_error_too(monkeypatch, error, reason):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(InputError, match=rf"hf://owner/model: {reason}\w*\. Check the name"):
        hub.download("hf://owner/model")


def test_a_hub_that_does_not_answer_is_asked_for_one_file_and_gets_one_message(
    serve, monkeypatch, capfd
):
    asked = set()

    def hang_up(handler):
        asked.add(handler.path)
        handler.close_connection = True

    serve("model.safetensors")
    monkeypatch.setattr(Hub, "do_HEAD", hang_up)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    with pytest.raises(InputError, match="Check the name and the network"):
        hub.download("hf://owner/model")
    assert asked == {"/owner/model/resolve/main/model.safetensors"}
    assert capfd.readouterr() == ("", "")
