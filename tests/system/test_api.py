"""The functions of `tftrain.api` do what the commands do, and give advice that fits Python."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests import toy
from tests.configs import TOY, make_config
from tests.helpers import column, command, disk_contents, state, train
from tftrain import InputError, api


def points(**keys):
    return toy.Points(make_config(**keys).data, training=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), eval__every=6)


def test_predictions_are_keras_own_in_order_and_with_their_names(run):
    split = points(data__broken=2, data__eval_examples=7)
    before = disk_contents(run)
    predictions = api.predict(run, split, devices="cpu:2")
    readable = [0, 1, 3, 4, 5, 6]
    assert predictions["index"].tolist() == readable
    assert predictions["name"].tolist() == [f"point{index}.txt" for index in readable]
    inputs = np.stack([split.load(index, None)["x"] for index in readable])
    np.testing.assert_allclose(predictions["logits"], api.load_model(run)(inputs), atol=1e-5)
    assert disk_contents(run) == before


def test_predict_and_export_write_what_the_commands_write(run, tmp_path, monkeypatch):
    monkeypatch.setattr(toy.Toy, "open_inputs", lambda task, path: points())
    command("predict", run, f"--input={TOY}", f"--output={tmp_path / 'shell.csv'}")
    output = tmp_path / "python.csv"
    output.write_text("my,own\n")
    with pytest.raises(InputError, match="pass overwrite=True"):
        api.predict(run, TOY, output)
    assert len(api.predict(run, TOY, output, overwrite=True)["logits"]) == 10
    assert output.read_text() == (tmp_path / "shell.csv").read_text()

    exported = load_file(api.export(run, "safetensors", tmp_path / "model.safetensors"))
    np.testing.assert_array_equal(exported["head/kernel"], state(run)["model/head/kernel"])


def test_inputs_of_another_kind_are_refused(run):
    with pytest.raises(InputError, match=r"type list\. Pass the path .* tftrain\.Split"):
        api.predict(run, ["a.txt", "b.txt"])


def test_the_advice_on_a_changed_run_can_be_followed(run, tmp_path):
    run = shutil.copytree(run, tmp_path / "run")
    keys = {"optimizer.lr": 0.5, "train.steps": 7}
    with pytest.raises(InputError, match="another workdir, or pass allow_changes=True"):
        api.train(TOY, run, keys, devices="cpu")
    api.train(TOY, run, keys, devices="cpu", allow_changes=True)
    assert column(run, "lr")[-1] == 0.5


def test_the_advice_on_a_new_metric_can_be_followed(run, tmp_path, monkeypatch, capsys):
    run = shutil.copytree(run, tmp_path / "run")
    monkeypatch.setattr(toy.Toy, "score", lambda task, predictions, split: {"mine": 1.0})
    assert "mine" not in api.evaluate(run)
    assert 'pass a new name="NAME"' in capsys.readouterr().out
    assert api.evaluate(run, name="again")["mine"] == 1
    assert column(run, "mine", "eval-again") == [1]
