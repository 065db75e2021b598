"""The folders that keep evaluations with overrides apart from a run's own."""

import pytest

from tftrain import InputError
from tftrain.rundir import variants
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir


def test_a_folder_is_named_after_its_overrides(tmp_path):
    run = RunDir(tmp_path)
    assert variants.folder_for(run, "", {}) == tmp_path / "eval"
    assert variants.folder_for(run, "", {"b": "2", "a": "1"}) == tmp_path / "eval-a=1,b=2"


def test_overrides_that_read_alike_get_different_folders(tmp_path):
    run = RunDir(tmp_path)
    roots = ["a/b", "a b", "a_b", "x" * 100 + "1", "x" * 100 + "2"]
    folders = {variants.folder_for(run, "", {"data.root": root}) for root in roots}
    assert len(folders) == len(roots)
    assert {folder.parent for folder in folders} == {tmp_path}


def test_a_name_cannot_leave_the_run(tmp_path):
    with pytest.raises(InputError, match="letters, digits"):
        variants.folder_for(RunDir(tmp_path), "a/../../b", {})


def test_a_name_that_holds_scores_keeps_its_overrides(tmp_path):
    run = RunDir(tmp_path)
    folder = variants.folder_for(run, "mine", {"seed": "1"})
    variants.claim(run, folder, {"seed": "1"})
    assert variants.folder_for(run, "mine", {"seed": "2"}) == folder  # It holds none yet.
    Records(folder).append({"step": 1})
    assert variants.folder_for(run, "mine", {"seed": "1"}) == folder
    with pytest.raises(InputError, match="Change --name"):
        variants.folder_for(run, "mine", {"seed": "2"})
