import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.configs import make_config
from tests.helpers import assert_same_state, column, state, train
from tests.unit.test_layouts import make
from tftrain import InputError
from tftrain.tasks import make_task
from tftrain.tasks.reid.samplers import IdentitySampler, PairSampler

SIZES = st.lists(st.integers(1, 9), min_size=4, max_size=12)


def shuffled_labels(sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))


@given(SIZES, st.integers(0, 10**6))
def test_each_tower_has_p_identities_of_k_images(sizes, step):
    labels = shuffled_labels(sizes)
    batch = IdentitySampler(labels, 0, 24, 12, 3)(step)
    np.testing.assert_array_equal(batch, IdentitySampler(labels, 0, 24, 12, 3)(step))
    for tower in batch.reshape(2, 4, 3):
        assert len(set(labels[tower[:, 0]])) == 4
        for group in tower:
            assert len(set(labels[group])) == 1
            assert len(set(group)) == min(3, sizes[labels[group[0]]])


@given(SIZES, st.integers(0, 1000))
def test_half_the_pairs_match(sizes, step):
    labels = shuffled_labels(sizes)
    first, second = PairSampler(labels, 0, 16, 8)(step).reshape(-1, 2).T
    assert (labels[first] == labels[second]).tolist() == [True, False] * 4
    assert all(a != b or sizes[labels[a]] == 1 for a, b in zip(first, second, strict=True))


def test_all_four_losses_together_learn_the_same_on_1_and_2_replicas(tmp_path):
    np.save(tmp_path / "proxies.npy", proxies := np.random.default_rng(0).normal(size=(60, 128)))
    keys = {
        "train__losses": "",
        "train__steps": 40,
        "train__batch_size": 32,
        "train__tower_size": 16,
    }
    keys |= {
        "model__width": 8,
        "data__turns": 1,
        "bn__momentum": 0.5,
        "data__erase": 0.2,
        "model__proxies": tmp_path / "proxies.npy",
    }
    one, two = (train(tmp_path / str(n), devices=n, recipe="reid/small", **keys) for n in (1, 2))
    assert_same_state(state(one), state(two))
    assert column(one, "map", "eval")[0] > 0.15  # Chance is 0.03.
    assert column(one, "queries", "eval") == [60]
    assert all(column(one, f"loss/{name}") for name in ("pair", "proxy_nca", "softmax", "triplet"))
    np.testing.assert_allclose(state(one)["model/proxy_nca/proxies"], proxies, atol=0.2)


def test_identities_are_numbered_alike_under_any_hash_seed(tmp_path):
    make(tmp_path, *(f"{name}/1.jpg" for name in ("ann", "bo", "cy", "di", "ed")))
    program = (
        "import pathlib, sys; from tftrain import config; from tftrain.data.reid_layouts import *;"
        "data = config.resolve(config.load_recipe('reid/small')).data;"
        "print(ReidLayout(pathlib.Path(sys.argv[1]), data).listing('train').classes())"
    )
    command = [sys.executable, "-c", program, tmp_path]
    assert (
        len({subprocess.check_output(command, env={"PYTHONHASHSEED": seed}) for seed in "123"}) == 1
    )


def test_data_from_one_camera_is_reported_before_training_with_the_way_out(tmp_path):
    folders = {"image_train": 1, "image_query": 1, "image_test": 2}
    make(
        tmp_path,
        *(
            f"{x}/000{i}_c001_{n}.jpg"
            for x, count in folders.items()
            for i in (1, 2)
            for n in range(count)
        ),
    )
    with pytest.raises(InputError, match=r"eval\.same_camera=true"):
        make_task(make_config("reid/small", data__root=tmp_path)).open_split("eval")
    task = make_task(make_config("reid/small", data__root=tmp_path, eval__same_camera=True))
    # Each query's copy in the gallery is near and must not count; its true match is farthest.
    found = task.score(
        {"index": np.arange(6), "embedding": np.float32([[0], [1], [0], [9], [1], [-9]])},
        task.open_split("eval"),
    )
    assert (found["rank1"], found["queries"]) == (0, 2)


def test_vehicle_id_draws_one_gallery_image_per_identity(tmp_path):
    text = "".join(f"{n:07d} {n // 3}\n" for n in range(12))
    lists = {f"train_test_split/{name}.txt": text for name in ("train_list", "test_list_800")}
    make(tmp_path, *(f"image/{n:07d}.jpg" for n in range(12)), **lists)
    split = make_task(make_config("reid/small", data__root=tmp_path)).open_split("eval")
    assert split.path(4) == tmp_path / "image/0000004.jpg"
    assert len({gallery.tobytes() for _, gallery in split.trials}) > 5 and len(split.trials) == 10
    for queries, gallery in split.trials:
        assert split.labels[gallery].tolist() == [0, 1, 2, 3] and (queries ^ gallery).all()


def test_a_list_with_no_split_holds_out_whole_identities(tmp_path):
    text = "".join(f"{n}.jpg,{n // 2},cam{n % 2}\n" for n in range(20))
    make(tmp_path, *(f"{n}.jpg" for n in range(20)), **{"train.txt": text})
    task = make_task(make_config("reid/small", data__root=tmp_path))
    held = task.open_split("eval").listing
    assert len(held.items) == 4 and not set(held.classes()) & set(task.classes)
    assert {item.camera for item in held.items} == {"cam0", "cam1"}


def test_each_turn_of_an_identity_is_another_identity():
    split = make_task(make_config("reid/small", data__turns=4)).open_split("train")
    upright, turned = (split.load(index, np.random.default_rng(0)) for index in (30, 30 + 720))
    assert (len(split), len(set(split.labels))) == (4 * 720, 4 * 60)
    assert turned["label"] == upright["label"] + 60
    np.testing.assert_array_equal(turned["image"], np.rot90(upright["image"]))
