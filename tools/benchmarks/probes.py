"""The race of a whole probe against PyTorch's extraction of the same features."""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

from benchmarks import workloads
from benchmarks.runner import Entry
from benchmarks.workloads import Result
from support import real_data, runs
from tftrain.weights import hub


def probe(options: argparse.Namespace) -> Result:
    """Times the command of image/dinov2_probe from an empty cache, once. The weights are local."""
    hub.download("hf://facebook/dinov2-small")
    with tempfile.TemporaryDirectory() as scratch:
        root = real_data.caltech(options, Path(scratch, "data"))
        (theirs,) = Entry("probing", "extract", {"root": root}).run()["seconds"]
        workdir = Path(scratch, "run")
        flags = ("--config=image/dinov2_probe", f"--config.data.root={root}")
        with mock.patch.dict("os.environ", TFTRAIN_CACHE=f"{scratch}/cache"):
            ours = workloads.seconds(lambda: runs.finish(runs.train(workdir, *flags)))
        return {
            "seconds": {"tftrain": round(ours), "pytorch": round(theirs)},
            "record": runs.records(workdir, "eval")[-1],
            "ratios": {"probe_vs_torch_features": theirs / ours},
        }
