"""Clouds and meshes, and ModelNet's layouts."""

import tarfile

import h5py
import numpy as np
import pytest

from tests.configs import make_config
from tftrain import UnreadableError
from tftrain.models.pointnet import PointClassifier
from tftrain.tasks import make_task
from tftrain.tasks.points.decode import read_cloud
from tftrain.tasks.points.layouts import CloudLayout
from tftrain.tasks.points.synthetic import write_solids

# Two triangles, of area 3 at z = 0 and of area 1 at z = 8.
VERTICES = "0 0 0\n3 0 0\n0 2 0\n0 0 8\n1 0 8\n0 2 8\n"
FACES = "3 0 1 2\n3 3 4 5\n"
PLY = "ply\nformat ascii 1.0\nelement vertex 6\n" + "".join(f"property float {x}\n" for x in "xyz")
MESHES = {
    "plain.off": f"OFF\n6 2 0\n{VERTICES}{FACES}",
    "joined.OFF": f"OFF6 2 0\n{VERTICES}{FACES}".replace("\n", "\r\n"),
    "mesh.obj": "".join(f"v {line}\n" for line in VERTICES.splitlines()) + "f 1 2 3\nf 4 5 6\n",
    "mesh.ply": f"{PLY}element face 2\nproperty list uchar int vertex_indices\nend_header\n"
    + VERTICES
    + FACES,
}
CLOUDS = {
    "bare.ply": f"{PLY}end_header\n{VERTICES}",
    "spaces.txt": VERTICES,
    "normals.txt": "\ufeffx,y,z,nx\r\n" + VERTICES.replace(" ", ",").replace("\n", ",1\r\n"),
    "german.txt": VERTICES.replace(" ", ",0;"),
}


def task_for(root, **keys):
    return make_task(make_config("points/small", data__root=root, **keys))


@pytest.mark.parametrize("name", MESHES)
def test_meshes_are_sampled_by_area(tmp_path, name):
    (tmp_path / name).write_text(MESHES[name])
    points = read_cloud(tmp_path / name, 8000)
    is_high = points[:, 2] > 0
    assert is_high.mean() == pytest.approx(0.25, abs=0.02)
    gap = points[is_high].mean(0) - points[~is_high].mean(0)
    np.testing.assert_allclose(gap, (1 / 3 - 1, 0, 8), atol=0.04)  # Between their centroids.


@pytest.mark.parametrize("name", CLOUDS)
def test_clouds_read_as_people_save_them(tmp_path, name):
    (tmp_path / name).write_text(CLOUDS[name])
    expected = np.loadtxt(VERTICES.splitlines())
    np.testing.assert_allclose(
        read_cloud(tmp_path / name, 0), expected - expected.mean(0), atol=1e-6
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "1 2 3\n4 5\n", "a.txt, line 2"),
        ("a.txt", "nan 2 3\n4 5 6\n", "a.txt, line 1"),
        ("a.txt", "", "a.txt: its shape"),
        ("a.off", "OFF\n6 2 0\n0 0", "a.off: cut off"),
        ("a.npy", "no array", "a.npy: cut off"),
    ],
)
def test_bad_clouds_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UnreadableError, match=message):
        read_cloud(tmp_path / name, 10)


def test_modelnets_name_lists_parse_to_their_published_counts(real_data, tmp_path):
    with tarfile.open(real_data / "lists.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    layout = CloudLayout(tmp_path / "lists/modelnet", make_config("points/small").data)
    train, test = (layout.listing(name).items for name in ("train", "eval"))
    assert (len(train), len(test), len(layout.classes())) == (9843, 2468, 40)
    assert "night_stand/night_stand_0001.txt" in {item.path for item in train}


def test_hdf5_files_join_and_take_their_class_names(tmp_path):
    for name, labels in {"train0": [0, 1], "train1": [1], "test0": [1, 0]}.items():
        with h5py.File(tmp_path / f"ply_data_{name}.h5", "w") as file:
            file["data"] = np.random.default_rng(0).random((len(labels), 200, 3))
            file["label"] = np.uint8(labels)[:, None]
    (tmp_path / "shape_names.txt").write_text("sofa\nbed\n")
    task = task_for(tmp_path)
    assert task.classes == ["sofa", "bed"] and task.open_split("train").labels.tolist() == [0, 1, 1]
    points = task.open_split("eval").load(1, None)["points"]
    assert np.linalg.norm(points, axis=1).max() == pytest.approx(1) and points.shape == (128, 3)


def test_meshes_turn_about_z_and_the_cache_changes_nothing(tmp_path):
    write_solids(tmp_path, counts=(2, 1))

    def load(**keys):
        still = {"data__zoom": 0, "data__shift": 0, "data__jitter": 0}
        split = task_for(tmp_path, **still, **keys).open_split("train")
        assert len(split) == 10
        return split.load(3, np.random.default_rng(0))["points"]

    plain, turned = load(data__cache_gb=0), load(data__rotate=180)
    np.testing.assert_array_equal(load(), plain)
    np.testing.assert_allclose(turned[:, 2], plain[:, 2], atol=1e-6)
    np.testing.assert_allclose(np.hypot(*turned.T[:2]), np.hypot(*plain.T[:2]), atol=1e-6)
    assert np.abs(turned - plain).max() > 0.1


def test_pointnet_ignores_the_order_of_points_and_has_its_published_size():
    xyz = np.random.default_rng(0).random((2, 16, 3), np.float32)
    model = PointClassifier("pointnet").build(16, 40)
    np.testing.assert_allclose(model(xyz), model(xyz[:, ::-1]), atol=1e-5)
    assert len(model.losses) == 1 and round(model.count_params() / 1e6, 1) == 3.5
