"""Fuzzes one of our parsers with atheris, which must be installed: pip install atheris

Usage: python tools/fuzz.py TARGET [--seconds=300]

A target is a module in tests/fuzzing/. Any file must give a result or an InputError, within the
bounds on time and memory. An input that does not is written to the current folder.
"""

import argparse
import contextlib
import importlib
import logging
import sys
import tempfile
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[1]
SECONDS_PER_INPUT = 10
MEGABYTES = 2048


def main() -> None:
    """Fuzzes until the time is over, and exits with a status other than 0 at the first failure."""
    targets = [path.stem for path in sorted(ROOT.glob("tests/fuzzing/[a-z]*.py"))]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=targets)
    parser.add_argument("--seconds", type=int, default=300)
    options = parser.parse_args()

    sys.path.insert(0, str(ROOT))
    with atheris.instrument_imports(include=["tftrain"]):
        target = importlib.import_module(f"tests.fuzzing.{options.target}")
    from tftrain import InputError

    logging.disable()
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch) / "corpus"
        corpus.mkdir()
        for number, sample in enumerate(target.samples()):
            (corpus / str(number)).write_bytes(sample)

        def parse(data: bytes) -> None:
            with contextlib.suppress(InputError):
                target.parse(data, Path(scratch))

        bounds = [f"-timeout={SECONDS_PER_INPUT}", f"-rss_limit_mb={MEGABYTES}"]
        atheris.Setup([__file__, str(corpus), f"-max_total_time={options.seconds}", *bounds], parse)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
