"""Finding the model's network in a file, under a prefix and beside other networks."""

import numpy as np
import pytest

from tftrain import InputError
from tftrain.weights.contents import Contents
from tftrain.weights.prefixes import find_network

VARIABLES = {
    "backbone/stem/conv/kernel": np.zeros((7, 7, 3, 4)),
    "backbone/stage1/block1/conv1/kernel": np.zeros((3, 3, 4, 4)),
    "head/kernel": np.zeros((4, 2)),
}
HEAD = {"fc.weight": np.zeros((2, 4))}


def backbone(prefix, width=4):
    return {
        f"{prefix}conv1.weight": np.zeros((width, 3, 7, 7)),
        f"{prefix}layer1.0.conv1.weight": np.zeros((width, width, 3, 3)),
    }


def taken(arrays, root="", selected=None, variables=VARIABLES):
    """Returns what was found, and the names in the file of the arrays that it offers."""
    found = find_network(Contents(arrays, root), variables, "file", selected)
    offered = {id(array) for array in found.arrays.values()}
    return found, {name for name, array in arrays.items() if id(array) in offered}


@pytest.mark.parametrize("prefix", ["encoder.", "net.module.", "module.backbone.", "0.", "gpu_1/"])
def test_a_backbones_prefix_is_stripped_and_the_head_beside_it_is_kept(prefix):
    found, _ = taken(backbone(prefix) | HEAD)
    assert found.arrays.keys() == (backbone("") | HEAD).keys()
    assert found.notes == [f'The names were taken from under "{prefix}".']


def test_a_prefix_is_stripped_from_our_own_names_too():
    found, _ = taken({f"student/{name}": array for name, array in VARIABLES.items()})
    assert found.arrays.keys() == VARIABLES.keys()


def test_what_lies_beside_the_backbone_is_unused():
    found, _ = taken(backbone("encoder.") | {"projector.weight": np.zeros((2, 2))})
    assert found.unused == ["projector.weight"]


def test_a_block_is_not_taken_for_a_network():
    found, _ = taken(backbone("", width=8))
    assert found.notes == []


def test_of_two_equal_networks_the_one_in_the_usual_place_is_taken_and_the_other_named():
    found, names = taken(backbone("ema.") | backbone("model."), root="model.")
    assert names == backbone("model.").keys()
    assert found.skipped == ["ema"]
    assert "file#ema" in found.notes[-1]


@pytest.mark.parametrize(("first", "second"), [("student.", "teacher."), ("model.", "backbone.")])
def test_two_equal_networks_are_otherwise_refused(first, second):
    with pytest.raises(InputError, match=f'"{first}", "{second}".*init.weights=file#'):
        taken(backbone(first) | backbone(second))


def test_the_network_whose_shapes_fit_is_taken():
    _, names = taken(backbone("model.", width=8) | backbone("student."))
    assert names == backbone("student.").keys()


@pytest.mark.parametrize("selected", ["teacher", "teacher.encoder", "teacher.encoder."])
def test_a_selected_network_takes_nothing_of_the_other(selected):
    arrays = backbone("") | HEAD | backbone("teacher.encoder.")
    _, names = taken(arrays, selected=selected)
    assert names == backbone("teacher.encoder.").keys()


def test_a_selection_that_is_not_there_is_refused_with_those_that_are():
    with pytest.raises(InputError, match=r'under "techer"\. There is one under "teacher\."\.'):
        taken(backbone("teacher."), selected="techer")


@pytest.mark.parametrize("name", ["backbone/stem/conv/other", "backbone/stage1/block1/conv/kernel"])
def test_a_variable_that_no_resnet_has_is_passed_over(name):
    _, names = taken(backbone(""), variables=VARIABLES | {name: np.zeros(2)})
    assert names == backbone("").keys()
