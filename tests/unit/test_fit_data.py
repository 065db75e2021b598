"""What `api.fit` makes of arrays, rows and sizes, before any model sees them."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tftrain import InputError, config
from tftrain.tasks.fit import splits
from tftrain.tasks.fit.examples import Columns, Parts
from tftrain.tasks.fit.splits import ArraySplit, IndexedSplit

RNG = np.random.default_rng(0)


def indexed(rows, **columns):
    return IndexedSplit(rows, "train", Columns(**columns), is_parallel=False)


@pytest.mark.parametrize(
    ("batch_size", "tower_size"), [(1, 1), (8, 8), (32, 16), (33, 33), (100, 50), (512, 64)]
)
def test_the_batch_alone_decides_the_towers(batch_size, tower_size):
    resolved = config.resolve({"task": "fit"}, {"train.batch_size": str(batch_size)})
    assert resolved.train.tower_size == tower_size


def test_tables_lists_and_memory_maps_are_arrays(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(6.0).reshape(3, 2))
    table = pd.DataFrame({"age": [1, 2, 3], "is_member": [True, False, True]}, index=[9, 8, 7])
    x = {"map": np.load(tmp_path / "x.npy", mmap_mode="r"), "a table": table}
    words = pd.Series(["a", "b", "long"], index=[2, 1, 0])
    split = ArraySplit(Parts(x, [[0], [1], [2]], words), "train")
    assert str(split.form) == (
        "x_map: float32 [2], x_a_table: float32 [2], y: int64 [1], sample_weight: text []"
    )
    x, y, text = split.form.parts(split.load_all([2, 0]))
    assert_array_equal(x["map"], [[4, 5], [0, 1]])
    assert_array_equal(x["a table"], [[3, 1], [1, 1]])
    assert (y.tolist(), text.tolist()) == ([[2], [0]], ["long", "a"])


def test_the_digest_sees_one_value_and_takes_only_some_rows_of_a_large_array(monkeypatch):
    x = np.zeros((8, 2))
    before = ArraySplit(Parts(x), "train").digest()
    x[5, 1] = 1
    assert ArraySplit(Parts(x), "train").digest() != before
    monkeypatch.setattr(splits, "_MAX_HASHED_BYTES", x.nbytes // 2)
    assert ArraySplit(Parts(x), "train").digest() == ArraySplit(Parts(0 * x), "train").digest()


def test_a_row_of_plain_lists_and_bytes_keeps_its_values():
    row = ([np.ones(2), b"jpeg\0\0"], [[0.5, 1], [2, 3]])
    example = indexed([row]).load(0, RNG)
    assert example["x_1"].item() == b"jpeg\0\0"
    assert example["y"].shape == (2, 2)
    assert example["y"].dtype == np.float32


@pytest.mark.parametrize(
    ("names", "columns", "remark"),
    [
        ("image label", {}, "x is image; y is label"),
        ("x y sample_weight id", {}, "y is y; sample_weight is sample_weight; left out: id"),
        ("ids mask labels", {}, "x is ids, mask; y is labels"),
        ("a b c w", {"x": ("a",), "y": ("c",), "weight": "w"}, "sample_weight is w; left out: b"),
    ],
)
def test_the_plan_says_which_entries_of_a_dict_were_taken(names, columns, remark):
    assert indexed([dict.fromkeys(names.split(), 1.0)], **columns).describe().endswith(remark)


def test_an_object_is_indexed_by_one_thread_at_a_time_and_can_go_to_a_process():
    class SharedFile(list):
        def __getitem__(self, index):
            self.position = index
            time.sleep(0.002)
            return (self.position,)

    split = indexed(SharedFile(range(8)))
    with ThreadPoolExecutor(4) as pool:
        loaded = list(pool.map(lambda index: split.load(index, RNG)["x"], range(8)))
    assert loaded == list(range(8))
    assert len(pickle.loads(pickle.dumps(indexed([(1, 2)])))) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ArraySplit(Parts(np.ones(3), np.ones(2)), "eval"), "eval.*x has 3, y has 2"),
        (lambda: ArraySplit(Parts(np.ones((0, 3))), "train"), "no rows"),
        (lambda: ArraySplit(Parts([[1], [1, 2]]), "train"), "x of train.*Pad it"),
        (lambda: ArraySplit(Parts(["a", None]), "train"), "holds None"),
        (lambda: ArraySplit(Parts(pd.DataFrame({"a": [1], "b": ["c"]})), "train"), "separate"),
        (lambda: ArraySplit(Parts(np.zeros(2, "datetime64[s]")), "train"), "datetime64"),
        (lambda: indexed([]), "It is empty"),
        (lambda: indexed([np.ones(3)]), "of the type ndarray"),
        (lambda: indexed([(1, 2), (1, 2, 3)]).load(1, RNG), "Example 1 of train has x, y, sample"),
        (lambda: indexed([{"a": 1, "label": 2, "target": 3}]), "each could be the target"),
        (lambda: indexed([{"image": 1}], x=("imgae",)), "data.x_columns.*Did you mean image"),
        (lambda: indexed([{"label": 1}]), "no entry for the model"),
    ],
)
def test_bad_data_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
