"""What `check` and the plan say of a split's values, and of files that are in both splits."""

import numpy as np
import pytest

from tftrain import InputError, Split, UnreadableError
from tftrain.audit import reading, values
from tftrain.data.copies import warn_of_copies


class Made(Split):
    """Makes each example with a function of its index."""

    def __init__(self, make, size=100, files=()):
        self.make = make
        self.size = len(files) or size
        self.files = files

    def __len__(self):
        return self.size

    def load(self, index, rng):
        return self.make(index)

    def file_of(self, index):
        return self.files[index]

    def classes_of(self, index):
        return [index]


def test_the_range_of_each_entry_is_reported(capsys):
    split = Made(lambda index: {"x": np.float32([index, -index]), "label": index % 3}, size=10)
    values.report_values("train", split, seed=0)
    expected = "train, in 10 examples: x float32 [2] from -9 to 9; label int64 from 0 to 2\n"
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (lambda index: np.full((8, 8, 3), index % 16, np.uint8), "nearly black"),
        (lambda index: np.ones(5), "nothing to learn"),
        (lambda index: np.array([index, np.nan if index == 3 else 0]), "as in example 3"),
    ],
)
def test_values_that_cannot_be_learned_from_get_a_warning(capsys, make, warning):
    split = Made(lambda index: {"x": make(index), "label": index % 2}, size=20)
    values.report_values("train", split, seed=0)
    assert warning in capsys.readouterr().out


def test_row_ids_as_classes_get_a_warning(capsys):
    reading.count_classes({"train": Made(None, size=3)}, ["1", "2", "3"])
    assert "not the ids of the rows" in capsys.readouterr().out


def test_many_unreadable_examples_are_summed_up(capsys):
    def fail(index):
        raise UnreadableError(f"{index}.png: it is empty")

    assert reading.read_all("train", Made(fail, size=500), threads=2) == 500
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 11
    assert "490 more unreadable examples" in lines[-1]


@pytest.mark.parametrize(
    ("name", "total", "allowed"),
    [("train", 600, 30), ("train", 8, 0), ("eval", 600, 30), ("eval", 20, 5), ("eval", 8, 4)],
)
def test_a_split_may_have_as_many_unreadable_examples_as_a_run_allows(name, total, allowed):
    reading.require_readable(name, allowed, total, max_share=0.05)
    with pytest.raises(InputError, match=f"{allowed + 1} of {total} {name} examples are"):
        reading.require_readable(name, allowed + 1, total, max_share=0.05)


def test_shared_and_copied_files_are_found_and_near_copies_are_not(tmp_path, capsys):
    head = bytes(100_000)
    contents = {
        "shared": b"1",
        "original": head + b"a",
        "empty": b"",
        "copy": head + b"a",
        "other_end": head + b"b",
        "also_empty": b"",
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    train = Made(None, files=[tmp_path / name for name in ("shared", "original", "empty", "gone")])
    evaluated = ("shared", "copy", "other_end", "also_empty", "gone")
    evaluation = Made(None, files=[tmp_path / name for name in evaluated])
    warn_of_copies(train, evaluation, threads=2, by_content=True)
    shared, copied = capsys.readouterr().out.splitlines()
    assert shared.endswith(f"too high: {tmp_path}/shared.")
    assert copied.endswith(f"too high: {tmp_path}/copy = {tmp_path}/original.")
