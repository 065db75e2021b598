"""Which images a re-identification data set trains on, asks with, and searches."""

import string

import numpy as np
import pytest

from tests.configs import make_config
from tests.files import make_files
from tftrain import InputError
from tftrain.audit.reading import read_all
from tftrain.tasks.reid.layouts import ReidLayout
from tftrain.tasks.reid.splits import IdentityImages, RetrievalSplit
from tftrain.tasks.reid.synthetic import write_identities


def open_layout(root, **keys):
    return ReidLayout(root, make_config("reid/small", **keys).data)


def open_evaluation(root, **keys):
    config = make_config("reid/small", **keys)
    return RetrievalSplit(ReidLayout(root, config.data), config)


def names_in(split, mask):
    return [split.name(index) for index in np.flatnonzero(mask)]


def test_the_identities_that_train_and_their_order_follow_the_split_seed_alone(tmp_path):
    """A fixed answer rules out any order that comes from a set, and so from the hash seed."""
    make_files(tmp_path, *(f"{name}/1.jpg" for name in string.ascii_lowercase))
    assert "".join(open_layout(tmp_path).listing("train").classes()) == "acdefgijlmnqrstuvwxyz"


def test_a_list_with_no_split_holds_out_whole_identities(tmp_path):
    rows = [f"{number}.jpg,{number // 2},cam{number % 2}\n" for number in range(20)]
    make_files(tmp_path, *(f"{number}.jpg" for number in range(20)), **{"train.txt": "".join(rows)})
    held_out = open_evaluation(tmp_path).listing
    assert len(held_out.items) == 4
    assert not set(held_out.classes()) & set(open_layout(tmp_path).listing("train").classes())
    assert {item.camera for item in held_out.items} == {"cam0", "cam1"}


@pytest.mark.parametrize(
    ("query", "expected"),
    [("", "query/1_c1.jpg"), ("probes", "probes/1_c2.jpg"), ("asked.csv", "probes/1_c2.jpg")],
)
def test_data_query_names_the_queries_in_place_of_the_usual_ones(tmp_path, query, expected):
    images = ["train/2_c1.jpg", "query/1_c1.jpg", "probes/1_c2.jpg", "gallery/1_c3.jpg"]
    make_files(tmp_path, *images, **{"asked.csv": "probes/1_c2.jpg,1,2\n"})
    split = open_evaluation(tmp_path, data__query=query)
    (trial,) = split.trials
    assert names_in(split, trial.queries) == [expected]
    assert names_in(split, trial.gallery) == ["gallery/1_c3.jpg"]


def test_data_from_one_camera_is_refused_with_the_way_out(tmp_path):
    make_files(tmp_path, "train/2_c1_0.jpg", "query/1_c1_0.jpg", "gallery/1_c1_1.jpg")
    with pytest.raises(InputError, match=r"eval\.same_camera=true"):
        open_evaluation(tmp_path)
    assert len(open_evaluation(tmp_path, eval__same_camera=True)) == 2


def test_vehicle_id_draws_ten_galleries_of_one_image_per_identity(tmp_path):
    rows = "".join(f"{number:07d} {number // 3}\n" for number in range(12))
    lists = {f"train_test_split/{name}.txt": rows for name in ("train_list", "test_list_800")}
    make_files(tmp_path, *(f"image/{number:07d}.jpg" for number in range(12)), **lists)
    split = open_evaluation(tmp_path)
    assert split.path(4) == tmp_path / "image/0000004.jpg"
    assert len(split.trials) == 10
    assert len({trial.gallery.tobytes() for trial in split.trials}) > 5
    for trial in split.trials:
        assert split.labels[trial.gallery].tolist() == [0, 1, 2, 3]
        assert (trial.queries != trial.gallery).all()


@pytest.mark.parametrize(("turns", "right_angles"), [(2, 2), (4, 1)])
def test_each_rotation_of_an_identity_is_another_identity(tmp_path, turns, right_angles):
    write_identities(tmp_path, counts=(3, 1))
    layout = open_layout(tmp_path, data__turns=turns)
    listing = layout.listing("train")
    split = IdentityImages(listing, listing.classes(), layout.data, "pk")
    assert len(split) == turns * 36
    assert len(set(split.labels)) == turns * 3
    upright = split.load(30, np.random.default_rng(0))
    rotated = split.load(30 + 36, np.random.default_rng(0))
    assert rotated["label"] == upright["label"] + 3
    np.testing.assert_array_equal(rotated["image"], np.rot90(upright["image"], right_angles))


def test_check_counts_each_rotation_of_an_unreadable_file_and_names_it_once(tmp_path, caplog):
    write_identities(tmp_path, counts=(2, 1))
    next(tmp_path.glob("image_train/*")).write_bytes(b"")
    layout = open_layout(tmp_path, data__turns=4)
    listing = layout.listing("train")
    split = IdentityImages(listing, listing.classes(), layout.data, "pk")
    assert read_all("train", split, threads=1) == 4
    assert caplog.text.count("empty, or not an image") == 1


def test_lists_beside_the_folders_give_the_queries_and_names_give_the_cameras(tmp_path):
    query, *gallery = (f"0000/0000_00{n}_0{camera}_0303noon.jpg" for n, camera in enumerate("1157"))
    rows = {"train": [query], "query": [query], "gallery": gallery}
    lists = {f"list_{name}.txt": " 0\n".join([*paths, ""]) for name, paths in rows.items()}
    make_files(tmp_path, f"train/{query}", *(f"test/{path}" for path in [query, *gallery]), **lists)
    split = open_evaluation(tmp_path)
    assert split.path(0) == tmp_path / "test" / query
    assert "with 2 per query" in "\n".join(split._summary_for_check())


def test_check_tells_queries_gallery_junk_and_distractors_apart(tmp_path):
    make_files(tmp_path, "train/2_c1.jpg", "query/7_c1.jpg")
    make_files(tmp_path / "gallery", "7_c2.jpg", "0_c1.jpg", "0_c2.jpg", "-1_c1.jpg")
    starts = [line.split()[:2] for line in open_evaluation(tmp_path)._summary_for_check()]
    expected = [["queries:", "1"], ["gallery:", "3"], ["distractors:", "2"], ["junk:", "1"]]
    assert starts[-5:-1] == expected


@pytest.mark.parametrize("names", [("1_c1.jpg", "x.jpg"), ("cam1/a.jpg", "cam2/a.jpg")])
def test_cameras_that_are_not_used_get_a_warning(tmp_path, caplog, names):
    open_evaluation(make_files(tmp_path / "test/1", *names).parents[1])
    assert "so no cameras are used" in caplog.text


@pytest.mark.parametrize("folders", [("cam_a", "cam_b"), ("day", "night")])
def test_folders_that_are_no_identities_are_refused(tmp_path, folders):
    make_files(tmp_path, *(f"{folder}/{number}_c1.jpg" for folder in folders for number in (1, 2)))
    with pytest.raises(InputError, match="Give each identity a folder"):
        open_layout(tmp_path).listing("train")


def test_the_log_says_that_whole_identities_are_held_out(tmp_path, caplog):
    open_layout(make_files(tmp_path, *(f"{name}/1.jpg" for name in "abcd"))).listing("train")
    assert "held out, as whole identities" in caplog.text
