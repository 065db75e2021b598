"""Which files the downloader asks the hub's client for, and what it makes of the answers."""

import huggingface_hub
import pytest
from huggingface_hub.errors import EntryNotFoundError

from tftrain.errors import InputError
from tftrain.weights import hub


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Gives a function that puts files into owner/model, on a hub that caches in `tmp_path`."""

    def serve_files(*file_names, at_revision=None):
        def download(repository, file_name, *, revision):
            if (repository, revision) != ("owner/model", at_revision):
                raise OSError("Repository not found.\nA long explanation.")
            if file_name not in file_names:
                raise EntryNotFoundError(file_name)
            path = tmp_path / file_name
            path.parent.mkdir(exist_ok=True)
            path.touch()
            return str(path)

        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)

    return serve_files


def test_safetensors_are_preferred_and_come_with_the_settings(serve, tmp_path):
    serve("pytorch_model.bin", "model.safetensors", "preprocessor_config.json", "README.md")
    assert hub.download("hf://owner/model") == tmp_path / "model.safetensors"
    fetched = {path.name for path in tmp_path.iterdir()}
    assert fetched == {"model.safetensors", "preprocessor_config.json"}


def test_a_model_without_safetensors_gives_its_other_weights(serve, tmp_path):
    serve("pytorch_model.bin")
    assert hub.download("hf://owner/model/") == tmp_path / "pytorch_model.bin"


def test_a_revision_and_a_file_can_be_named(serve, tmp_path):
    serve("model.safetensors", "runs/best.pth", at_revision="v1.0")
    assert hub.download("hf://owner/model@v1.0/runs/best.pth") == tmp_path / "runs/best.pth"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("hf://model", "should look like hf://"),
        ("hf://owner/other", "hf://owner/other: Repository not found. Check the name"),
        ("hf://owner/model", "Cannot fetch model.safetensors or pytorch_model.bin"),
        ("hf://owner/model/best.pth", "Cannot fetch best.pth of"),
    ],
)
def test_what_cannot_be_fetched_is_an_input_error(serve, source, message):
    serve("config.json")
    with pytest.raises(InputError, match=message):
        hub.download(source)
