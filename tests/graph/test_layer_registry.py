"""Keras can load a .keras export only if the module of each of its layers has been imported."""

from unittest import mock

from tests.configs import ROOT
from tftrain import layers


def test_register_all_imports_every_module_of_the_package():
    files = (ROOT / "tftrain" / "layers").glob("[!_]*.py")
    with mock.patch.object(layers, "importlib") as importlib:
        layers.register_all()
    imported = {call.args[0] for call in importlib.import_module.call_args_list}
    assert imported == {f"tftrain.layers.{file.stem}" for file in files}
