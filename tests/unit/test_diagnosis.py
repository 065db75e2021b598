"""What the doctor makes of drivers, libraries and results that this machine does not have."""

from pathlib import Path

import numpy as np
import pytest

from tftrain.diagnosis import software
from tftrain.diagnosis.examination import report_agreement
from tftrain.diagnosis.report import Report
from tftrain.diagnosis.results import Steps
from tftrain.engine.distribute import nvidia

CUDNN = "nvidia-cudnn-cu12"
V100 = nvidia.Gpu("a", "V100", 1, (7, 0))
T4 = nvidia.Gpu("b", "T4", 1, (7, 5))
B200 = nvidia.Gpu("c", "B200", 1, (10, 0))
K80 = nvidia.Gpu("d", "K80", 1, (3, 7))


@pytest.mark.parametrize(
    ("driver", "gpus", "cudnn", "faults", "advice"),
    [
        ("575.57.08", [T4, T4], "9.29.0.1", 0, ""),
        ("575.57.08", [V100], "9.10.2.21", 0, ""),
        ("575.57.08", [V100], "from the system", 0, ""),
        ("575.57.08", [V100], "9.11.0.98", 1, "nvidia-cudnn-cu12==9.10.2.21"),
        ("470.256.02", [T4], "9.10.2.21", 1, "Install version 525"),
        ("575.57.08", [T4], "", 1, 'pip install ".[gpu]"'),
        ("575.57.08", [K80], "9.29.0.1", 1, "before Pascal"),
        ("575.57.08", [B200], "9.29.0.1", 0, "CUDA_CACHE_MAXSIZE"),
        ("575.57.08", [T4, V100], "9.10.2.21", 0, "The GPUs differ"),
    ],
)
def test_what_does_not_fit_is_named_with_its_fix(capsys, driver, gpus, cudnn, faults, advice):
    report = Report()
    software.report_misfits(report, software.GpuSoftware(driver, gpus, {CUDNN: cudnn}))
    printed = capsys.readouterr().out
    assert report.faults == faults
    assert advice in printed
    assert bool(printed) == bool(advice)


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_driver_that_does_not_start_is_a_fault_only_beside_a_gpu(monkeypatch, has_gpu):
    def fail():
        raise nvidia.DriverError("nvmlInit_v2 fails")

    monkeypatch.setattr(nvidia, "driver_version", fail)
    monkeypatch.setattr(nvidia, "has_gpu", lambda: has_gpu)
    report = Report()
    assert software.report_gpus(report) == 0
    assert report.faults == has_gpu


@pytest.mark.parametrize(
    ("losses", "movement", "faults"),
    [
        ([2, 1.0001], [3, 4.01], 0),
        ([2, 1.1], [3, 4], 1),
        ([2, 1], [6, 8], 1),
        ([2, np.nan], [3, 4], 1),
    ],
    ids=["rounding", "another loss", "a sum in place of a mean", "not a number"],
)
def test_steps_may_differ_only_by_rounding(losses, movement, faults):
    report = Report()
    reference = Steps(np.array([2, 1]), np.array([3, 4]))
    report_agreement(report, "2 GPUs", Steps(np.array(losses), np.array(movement)), reference)
    assert report.faults == faults


def test_the_report_names_no_user_host_or_secret(monkeypatch, capsys):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{Path.home()}/cuda")
    monkeypatch.setenv("TF_CONFIG", "private")
    monkeypatch.setenv("TF_VAR_password", "private")
    software.report_machine(Report())
    printed = capsys.readouterr().out
    assert "LD_LIBRARY_PATH=~/cuda" in printed
    assert "private" not in printed
