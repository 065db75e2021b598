"""The unit tests stay quick only while none of them imports TensorFlow."""

import subprocess
import sys

from tests.configs import ROOT

_IMPORT_ALL = """
import importlib, pathlib, sys
sys.modules["tensorflow"] = sys.modules["keras"] = None  # Importing either now fails.
sys.path.append("tools")
for path in pathlib.Path("tests/unit").glob("test_*.py"):
    importlib.import_module(f"tests.unit.{path.stem}")
"""


def test_no_unit_test_imports_tensorflow():
    command = [sys.executable, "-c", _IMPORT_ALL]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
