"""The command doctor, on this machine's CPU."""

import contextlib

import pytest

from tests.configs import TOY
from tftrain import cli, doctor
from tftrain.diagnosis import examination
from tftrain.diagnosis.bench import Bench, TrialError
from tftrain.engine.distribute.peers import Peers


def test_a_sound_machine_passes_and_slow_loaders_get_advice(monkeypatch, capsys):
    monkeypatch.setattr(examination, "_TIMED_SECONDS", 0.5)
    doctor.FLAGS.unparse_flags()
    flags = ["--devices=cpu", f"--config={TOY}", "--config.data.seconds=0.05"]
    assert doctor.main(cli.parse(flags, doctor.FLAGS)) == 0
    printed = capsys.readouterr().out
    assert "2 devices sum 100 MB correctly" in printed
    assert "ok     On 2 logical CPUs, losses differ by" in printed
    assert "raise data.threads" in printed
    assert printed.endswith("All is well.\n")


def test_a_trial_that_takes_too_long_is_ended():
    with contextlib.closing(Bench()) as bench, pytest.raises(TrialError, match="within 0 seconds"):
        bench.run("claim", "cpu", seconds=0)


def test_a_tensorflow_that_does_not_import_is_a_fault(tmp_path, monkeypatch, capsys):
    (tmp_path / "keras.py").write_text("raise ImportError('a broken install')")
    monkeypatch.syspath_prepend(tmp_path)
    assert examination.examine("cpu", Peers(), run=None) == 1
    printed = capsys.readouterr().out
    assert "FAULT  TensorFlow does not start. Its process crashed." in printed
    assert "| ImportError: a broken install" in printed
