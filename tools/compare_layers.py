"""Holds every layer of Keras, and three of its networks, to `model.fit` and to one device.

Usage: python tools/compare_layers.py [--only=STUDY,...]

It is the slow and whole form of tests/graph/test_stock_layers.py. It prints the largest difference
of each comparison, and exits with status 1 if any is beyond its tolerance.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests import tensorflow_setup  # First, since it starts TensorFlow with several devices.
from tests.graph import keras_judge as judge
from tests.graph.stock_layers import DETERMINISTIC, LARGE_RANDOM, RANDOM, Application, SideBySide
from tests.helpers import train_task
from tests.steps import make_setup
from tftrain import InputError
from tftrain.deploy.formats import write_saved_model
from tftrain.deploy.serving import Serving
from tftrain.engine.inference.restored import RestoredModel
from tftrain.rundir.run import RunDir

GROUPS = {"deterministic": DETERMINISTIC, "random": RANDOM, "large random": LARGE_RANDOM}
NETWORKS = ("MobileNetV3Small", "EfficientNetB0", "ConvNeXtTiny")


class Comparison(NamedTuple):
    """How far two ways of computing the same lie apart, and how far they may."""

    title: str
    differences: dict[str, float]
    tolerance: float


def against_fit() -> Iterator[Comparison]:
    """One tower and `model.fit`, in weights and predictions."""
    setup = make_setup(SideBySide(DETERMINISTIC))
    yield Comparison("deterministic layers, against fit", judge.against_fit(setup), 1e-5)


def across_devices() -> Iterator[Comparison]:
    """Two devices and one."""
    for group, uses in GROUPS.items():
        setup = make_setup(SideBySide(uses))
        yield Comparison(f"{group} layers, two devices", judge.across_devices(setup), 0)


def line_by_line() -> Iterator[Comparison]:
    """The eager step and the traced one."""
    for group, all_uses in GROUPS.items():
        # Untraced, AugMix draws only for the augmentation that it has picked, and so draws others.
        uses = {name: use for name, use in all_uses.items() if name != "AugMix"}
        setups = (make_setup(SideBySide(uses, train__eager=eager)) for eager in (True, False))
        yield Comparison(f"{group} layers, eager", judge.between(*setups), 1e-5)


def under_xla() -> Iterator[Comparison]:
    """Each layer is turned away by name or compiled. XLA draws other random numbers."""
    tensorflow_setup.disable_op_determinism()  # Under XLA, it rules out max pooling.
    keys = {"train__deterministic": False}
    for group, uses in GROUPS.items():
        compilable = {}
        for name, use in uses.items():
            try:
                make_setup(SideBySide({name: use}, train__xla=True, **keys))
                compilable[name] = use
            except InputError as error:
                print(f"{name}: {error}", flush=True)
        if not compilable:
            continue
        compiled = make_setup(SideBySide(compilable, train__xla=True, **keys))
        if uses is DETERMINISTIC:
            plain = make_setup(SideBySide(compilable, **keys))
            yield Comparison(f"{group} layers, XLA", judge.between(compiled, plain), 1e-5)
        else:
            yield Comparison(f"{group} layers, XLA, two devices", judge.across_devices(compiled), 0)


def exported() -> Iterator[Comparison]:
    """A trained model and its SavedModel."""
    task = SideBySide(DETERMINISTIC | RANDOM | LARGE_RANDOM, train__eager=True, train__steps=1)
    with tempfile.TemporaryDirectory() as folder:
        run = train_task(task, Path(folder) / "run")
        serving = Serving(RestoredModel(task, RunDir(run), "latest"))
        outputs = write_saved_model(serving, Path(folder) / "export")
    yield Comparison("all layers, SavedModel", judge.differences(outputs, serving.expected), 1e-5)


def networks() -> Iterator[Comparison]:
    """Five steps of each network. Against `fit`, whose masks are others, dropout is off."""
    for name in NETWORKS:
        setup = make_setup(Application(name, has_dropout=False))
        initial = setup.network.initial_weights()
        weights, _ = judge.train(judge.moved(setup, devices=1, towers=1))
        moves = judge.differences(weights, initial)
        largest_move = max(moves[each] for each in setup.network.trained)
        title = f"{name}, whose weights move by up to {largest_move:.1e}, against fit"
        yield Comparison(title, judge.against_fit(setup), 1e-4)
        setup = make_setup(Application(name, has_dropout=True))
        yield Comparison(f"{name}, two devices", judge.across_devices(setup), 0)


STUDIES = {
    "fit": against_fit,
    "devices": across_devices,
    "eager": line_by_line,
    "xla": under_xla,
    "export": exported,
    "networks": networks,
}


def main() -> int:
    """Runs the studies, and returns the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(STUDIES), help=f"of {', '.join(STUDIES)}")
    names = parser.parse_args().only.split(",")
    if not STUDIES.keys() >= set(names):
        parser.error(f"--only takes some of {', '.join(STUDIES)}")
    logging.disable()
    warnings.simplefilter("ignore")
    status = 0
    for name in names:
        for title, differences, tolerance in STUDIES[name]():
            print(f"{title}: {max(differences.values()):.1e}", flush=True)
            for culprit, difference in judge.beyond(tolerance, differences).items():
                print(f"  FAILED: {culprit} differs by {difference:.1e}")
                status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
