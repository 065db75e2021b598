"""The choice of devices, against stand-ins for GPUs."""

from unittest import mock

import pytest
import tensorflow as tf

from tftrain import InputError
from tftrain.engine.distribute import cluster, devices, failures, nvidia
from tftrain.engine.distribute.devices import Devices, claim_devices
from tftrain.errors import RunError


@pytest.fixture
def three_gpus(monkeypatch):
    """Makes TensorFlow list the GPUs a, b and c. Returns what is then done to them."""
    settings = {"growth": []}

    def set_visible_devices(gpus, kind):
        settings["visible"] = gpus

    def set_memory_growth(gpu, enable):
        if enable:
            settings["growth"].append(gpu)

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["a", "b", "c"])
    monkeypatch.setattr(tf.config, "set_visible_devices", set_visible_devices)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", set_memory_growth)
    return settings


def test_auto_takes_the_most_gpus_that_divide_the_towers(three_gpus, capsys):
    assert claim_devices("auto", towers=8) == Devices("GPU", 2)
    assert three_gpus == {"visible": ["a", "b"], "growth": ["a", "b"]}
    assert "1 of 3 GPUs stay idle" in capsys.readouterr().out


def test_auto_counts_the_gpus_of_all_workers(three_gpus):
    assert claim_devices("auto", towers=6).count == 3
    assert claim_devices("auto", towers=6, workers=3).count == 2


def test_without_towers_auto_takes_all_gpus(three_gpus):
    assert claim_devices("auto").count == 3


def test_gpus_are_named_by_id(three_gpus):
    assert claim_devices("GPU: 2, 0", towers=8).names == ["/device:GPU:0", "/device:GPU:1"]
    assert three_gpus["visible"] == ["c", "a"]


@pytest.mark.parametrize(
    ("request_text", "message"),
    [
        ("tpu", "is not understood"),
        ("gpu:3", "TensorFlow sees 3"),
        ("gpu:0,0", "must name different GPUs"),
        ("gpu:0,1,2", "These counts can: 1, 2, 4, 8"),
        ("cpu:0", "0 devices cannot share 8 towers"),
    ],
)
def test_an_impossible_request_is_refused(three_gpus, request_text, message):
    with pytest.raises(InputError, match=message):
        claim_devices(request_text, towers=8)
    assert "visible" not in three_gpus


def test_a_gpu_that_tensorflow_cannot_use_gets_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(nvidia, "has_gpu", lambda: True)
    monkeypatch.setattr(devices, "_claim_cpus", lambda count: Devices("CPU", count))
    assert claim_devices("auto") == Devices("CPU", 1)
    assert "NVIDIA GPU that TensorFlow cannot use" in capsys.readouterr().out


def test_a_lone_process_ignores_an_empty_tf_config(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "")
    cluster._local_strategy.cache_clear()
    assert cluster.Cluster(Devices("CPU", 2)).strategy.num_replicas_in_sync == 2


@pytest.fixture
def gpus_named_by_letter(three_gpus, monkeypatch):
    listed = [nvidia.Gpu(letter.upper(), "A100", 1, (8, 0)) for letter in "abc"]
    monkeypatch.setattr(nvidia, "gpus", lambda: listed)
    monkeypatch.setattr(devices, "_claim_cpus", lambda count: Devices("CPU", count))
    return three_gpus


def test_auto_leaves_a_trainer_its_gpus(gpus_named_by_letter):
    assert claim_devices("auto", trainers_gpus=["B", "on another host"]) == Devices("GPU", 2)
    assert gpus_named_by_letter["visible"] == ["a", "c"]


def test_gpus_of_another_make_have_no_names_and_are_taken(three_gpus, monkeypatch):
    monkeypatch.setattr(nvidia, "gpus", mock.Mock(side_effect=nvidia.DriverError))
    assert claim_devices("auto", trainers_gpus=["A"]).count == 3
    assert Devices("GPU", 3).uuids() == []


def test_a_trainers_gpu_is_shared_only_on_request(gpus_named_by_letter, capsys):
    assert claim_devices("auto", trainers_gpus=["A", "B", "C"]) == Devices("CPU", 1)
    assert "--devices=gpu:0" in capsys.readouterr().out
    assert claim_devices("gpu:1", trainers_gpus=["A", "B", "C"]) == Devices("GPU", 1)


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        (tf.errors.ResourceExhaustedError, "OOM when allocating tensor", "no memory"),
        (tf.errors.InternalError, "Failed copying: Dst tensor is not initialized.", "no memory"),
        (tf.errors.UnknownError, "All algorithms failed: RESOURCE_EXHAUSTED: 2 GiB", "no memory"),
        (tf.errors.InternalError, "Graph error:\nNCCL: unhandled system error", "says: NCCL: unh"),
    ],
)
def test_a_gpus_failure_is_explained_whatever_its_type(kind, text, message):
    with pytest.raises(RunError, match=message), failures.explained("no memory"):
        raise kind(None, None, text)


def test_other_errors_of_tensorflow_pass_unchanged():
    with pytest.raises(tf.errors.InternalError), failures.explained("no memory"):
        raise tf.errors.InternalError(None, None, "something else")
