"""The doctor's round: the software, an all-reduce, a few steps on each device, and the speeds."""

import contextlib
from collections.abc import Iterator

import numpy as np

from tftrain.diagnosis import software
from tftrain.diagnosis.bench import Bench, TrialError
from tftrain.diagnosis.report import Report
from tftrain.diagnosis.results import MIN_LOGICAL_CPUS, AllReduce, Claimed, Speeds, Steps, UsersRun
from tftrain.engine.distribute.peers import Peers

_EXCHANGE_SECONDS = 180
_STEPS_SECONDS = 600  # XLA compiles for each GPU, and a new GPU's driver compiles as well.
_TIMED_SECONDS = 8
# Sound devices differ by rounding, which a ReLU near zero can enlarge. Faulty ones differ grossly.
_LOSS_TOLERANCE = 1e-2
_MOVEMENT_TOLERANCE = 0.1

_START_FIX = "Run again with TF_CPP_MIN_LOG_LEVEL=0, which shows what TensorFlow is missing."
_LOCAL_EXCHANGE_FIX = (
    "Run again with NCCL_DEBUG=INFO. If NCCL_P2P_DISABLE=1 helps, turn the IOMMU or PCIe's ACS "
    "off in the BIOS. In a container, give /dev/shm at least 1 GB."
)
_CLUSTER_EXCHANGE_FIX = (
    "Start the same command on every host, and open all ports between them. Set "
    "NCCL_SOCKET_IFNAME to the network that joins them, and see NCCL_DEBUG=INFO."
)
_STEPS_FIX = "Try each GPU alone, as with --devices=gpu:0. If all fail, report it with this output."


def examine(request: str, peers: Peers, run: UsersRun | None) -> int:
    """Prints the findings on the devices of `--devices`, and returns the number of faults.

    `run` is the one whose loaders to measure against its step, if the user has named one.
    """
    report = Report()
    report.section("Machine")
    software.report_machine(report)
    report.section("GPUs")
    gpu_count = 0
    if request.strip().lower().startswith("cpu"):
        report.fact("They are left out, as --devices asks.")
    else:
        gpu_count = software.report_gpus(report)
    if len(peers.addresses) > 1:  # First, while the hosts are still in step.
        report.section(f"All-reduce across {len(peers.addresses)} workers")
        with contextlib.closing(Bench(in_cluster=True)) as bench:
            _try_all_reduce(report, bench, request, _CLUSTER_EXCHANGE_FIX)
    with contextlib.closing(Bench()) as bench:
        _examine_this_host(report, bench, request, gpu_count, run)
    return report.faults


def _examine_this_host(
    report: Report, bench: Bench, request: str, gpu_count: int, run: UsersRun | None
) -> None:
    report.section("TensorFlow")
    claimed: Claimed | None = None
    with _failure_as_fault(report, "TensorFlow does not start", _START_FIX):
        claimed = bench.run("claim", request, seconds=_STEPS_SECONDS)
    if not claimed:
        return
    if claimed.gpus_seen < gpu_count:
        report.fault(f"It sees {claimed.gpus_seen} of the driver's {gpu_count} GPUs.", _START_FIX)
    report.fact(f"--devices={request} takes {claimed.devices} {claimed.kind}.")
    ways = _ways_to_train(request, claimed)
    if claimed.kind == "CPU" or claimed.devices > 1:
        report.section("All-reduce on this host")
        faults = report.faults
        _try_all_reduce(report, bench, list(ways.values())[-1], _LOCAL_EXCHANGE_FIX)
        if report.faults > faults:
            report.fact("The other tests need it, and are left out.")
            return
    report.section("Training steps, against one CPU")
    _compare_steps(report, bench, ways, claimed)
    report.section("Loaders against the step")
    with _failure_as_fault(report, "They could not be measured", "See tftrain check."):
        speeds = bench.run("speeds", request, run, _TIMED_SECONDS, seconds=_STEPS_SECONDS)
        _report_speeds(report, speeds, is_users_run=run is not None)


def _ways_to_train(request: str, claimed: Claimed) -> dict[str, str]:
    """Returns the requests to compare with one CPU, by name. The last takes all the devices."""
    if claimed.kind == "CPU":
        count = max(claimed.devices, MIN_LOGICAL_CPUS)
        return {f"{count} logical CPUs": f"cpu:{count}"}
    ways = {"one GPU": request.split(",")[0] if ":" in request else "gpu:0"}
    if claimed.devices > 1:
        ways[f"{claimed.devices} GPUs"] = request
    return ways


def _try_all_reduce(report: Report, bench: Bench, request: str, fix: str) -> None:
    with _failure_as_fault(report, "The all-reduce failed", fix):
        result: AllReduce = bench.run("all_reduce", request, seconds=_EXCHANGE_SECONDS)
        if result.is_right:
            report.passed(
                f"{result.replicas} devices sum {result.megabytes:.0f} MB correctly, in "
                f"{1000 * result.seconds:.1f} ms."
            )
        else:
            report.fault(f"The sum over {result.replicas} devices is wrong.", fix)


def _compare_steps(report: Report, bench: Bench, ways: dict[str, str], claimed: Claimed) -> None:
    """Trains the same run on one CPU and in each of the ways."""
    towers = max(claimed.devices, MIN_LOGICAL_CPUS)
    reference: Steps | None = None
    with contextlib.ExitStack() as stack:
        # The layers take their CPU forms only in a process that sees no GPU.
        cpu_bench = bench
        if claimed.kind == "GPU":
            cpu_bench = stack.enter_context(contextlib.closing(Bench()))
        with _failure_as_fault(report, "Training on one CPU failed", "Report it with this output."):
            reference = cpu_bench.run("steps", "cpu", towers, seconds=_STEPS_SECONDS)
    if reference is None:
        return
    for name, request in ways.items():
        with _failure_as_fault(report, f"Training on {name} failed", _STEPS_FIX):
            steps = bench.run("steps", request, towers, seconds=_STEPS_SECONDS)
            report_agreement(report, name, steps, reference)


def report_agreement(report: Report, name: str, steps: Steps, reference: Steps) -> None:
    """Says whether some devices have trained as the reference has."""
    loss = np.max(np.abs(steps.losses / reference.losses - 1))
    length = np.linalg.norm(reference.movement)
    movement = np.linalg.norm(steps.movement - reference.movement) / length
    text = f"On {name}, losses differ by {loss:.1g} and the weights' movement by {movement:.1g}."
    if loss <= _LOSS_TOLERANCE and movement <= _MOVEMENT_TOLERANCE:
        report.passed(text)
    else:
        report.fault(text, _STEPS_FIX)


def _report_speeds(report: Report, speeds: Speeds, *, is_users_run: bool) -> None:
    text = (
        f"{speeds.loaders} load {speeds.loading:,.0f} examples a second, and the devices "
        f"train on {speeds.stepping:,.0f}."
    )
    if not is_users_run:
        report.fact(f"{text}\nThat is video/small. Name your own run with --config.")
    elif speeds.loading < speeds.stepping:
        report.note(f"{text}\n{speeds.advice}")
    else:
        report.passed(text)


@contextlib.contextmanager
def _failure_as_fault(report: Report, subject: str, fix: str) -> Iterator[None]:
    try:
        yield
    except TrialError as error:
        report.fault(f"{subject}. {error}", fix)
