"""The choice of GPUs, against stand-ins for them."""

import pytest
import tensorflow as tf

from tftrain.engine.distribute import devices


@pytest.fixture
def three_gpus(monkeypatch):
    calls = {"growth": []}
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a", "b", "c"])
    monkeypatch.setattr(
        tf.config, "set_visible_devices", lambda gpus, _: calls.update(visible=gpus)
    )
    monkeypatch.setattr(
        tf.config.experimental, "set_memory_growth", lambda gpu, _: calls["growth"].append(gpu)
    )
    return calls


def test_auto_takes_the_most_gpus_that_divide_the_towers(three_gpus, capsys):
    assert devices.claim_devices("auto", towers=8) == devices.Devices("GPU", 2)
    assert three_gpus == {"visible": ["a", "b"], "growth": ["a", "b"]}
    assert "1 of 3 GPUs stay idle" in capsys.readouterr().out


def test_gpus_are_named_by_id(three_gpus):
    assert devices.claim_devices("gpu:2,0", towers=8).names == ["/device:GPU:0", "/device:GPU:1"]
    assert three_gpus["visible"] == ["c", "a"]


def test_a_gpu_that_tensorflow_cannot_use_gets_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(devices, "_nvidia_gpu_present", lambda: True)
    monkeypatch.setattr(devices, "_claim_cpus", lambda count: count)
    assert devices.claim_devices("auto") == 1
    assert "NVIDIA GPU that TensorFlow cannot use" in capsys.readouterr().out
