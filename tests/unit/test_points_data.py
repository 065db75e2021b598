"""Clouds and meshes: their files, ModelNet's layouts, and augmentation."""

import re
import tarfile

import h5py
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.configs import make_config
from tests.files import make_files
from tftrain import UnreadableError
from tftrain.tasks.points.decode import read_cloud
from tftrain.tasks.points.layouts import CloudLayout
from tftrain.tasks.points.splits import Clouds

# Two triangles, of area 3 at z = 0 and of area 1 at z = 8.
VERTICES = "0 0 0\n3 0 0\n0 2 0\n0 0 8\n1 0 8\n0 2 8\n"
FACES = "3 0 1 2\n3 3 4 5\n"
PLY_VERTEX_HEADER = (
    "ply\nformat ascii 1.0\nelement vertex 6\n"
    "property float x\nproperty float y\nproperty float z\n"
)
PLY_FACE_HEADER = "element face 2\nproperty list uchar int vertex_indices\n"
MESHES = {
    "plain.off": f"OFF\n6 2 0\n{VERTICES}{FACES}",
    "joined.OFF": f"OFF6 2 0\n{VERTICES}{FACES}".replace("\n", "\r\n"),
    "mesh.obj": "".join(f"v {line}\n" for line in VERTICES.splitlines()) + "f 1 2 3\nf 4 5 6\n",
    "mesh.ply": f"{PLY_VERTEX_HEADER}{PLY_FACE_HEADER}end_header\n{VERTICES}{FACES}",
}
CLOUDS = {
    "no_faces.ply": f"{PLY_VERTEX_HEADER}end_header\n{VERTICES}",
    "spaces.txt": VERTICES,
    "counted.txt": f"6\n# A comment\n{VERTICES}",
    "normals.txt": "\ufeffx,y,z,nx\r\n" + VERTICES.replace(" ", ",").replace("\n", ",1\r\n"),
    "decimal_commas.txt": VERTICES.replace(" ", ",0;"),
    "decimal_commas_and_spaces.txt": VERTICES.replace(" ", ",0 "),
    "quoted_decimal_commas.txt": re.sub(r"(\d)", r'"\1,0"', VERTICES).replace(" ", ","),
    "row_numbers.txt": "Point ID,X,Y,Z\n" + re.sub(r"(?m)^(?=.)", "7,", VERTICES.replace(" ", ",")),
    "cloud_compare.txt": f"//X Y Z\n6\n{VERTICES}",
}
NO_AUGMENTATION = {"data__rotate": 0, "data__zoom": 0, "data__shift": 0, "data__jitter": 0}


def open_split(root, name, **keys):
    data = make_config("points/small", **keys).data
    layout = CloudLayout(root, data)
    listing = layout.listing(name)
    return Clouds(listing, listing.labels(layout.classes()), data, training=name == "train")


def write_modelnet(root, file_name):
    """Writes two classes in ModelNet's layout, with copies of one of the files above."""
    text = (MESHES | CLOUDS)[file_name]
    folders = ("bed/train", "bed/test", "sofa/train", "sofa/test")
    return make_files(root, **{f"{folder}/{file_name}": text for folder in folders})


def training_points(root, **keys):
    """Loads the first training cloud, with only the augmentations that the keys ask for."""
    split = open_split(root, "train", **NO_AUGMENTATION | keys)
    return split.load(0, np.random.default_rng(0))["points"]


@pytest.mark.parametrize("name", MESHES)
def test_meshes_are_sampled_by_area(tmp_path, name):
    (tmp_path / name).write_text(MESHES[name])
    points = read_cloud(tmp_path / name, mesh_points=8000)
    is_high = points[:, 2] > 0
    assert is_high.mean() == pytest.approx(0.25, abs=0.02)
    between_centroids = points[is_high].mean(0) - points[~is_high].mean(0)
    np.testing.assert_allclose(between_centroids, (1 / 3 - 1, 0, 8), atol=0.04)


@pytest.mark.parametrize("name", CLOUDS)
def test_clouds_read_as_people_save_them(tmp_path, name):
    (tmp_path / name).write_text(CLOUDS[name])
    points = read_cloud(tmp_path / name, mesh_points=0)
    vertices = np.loadtxt(VERTICES.splitlines())
    np.testing.assert_allclose(points, vertices - vertices.mean(0), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "1 2 3\n4 5\n", "a.txt, line 2"),
        ("a.txt", "1,2,3,4\n5,,7,8\n", "a.txt, line 2"),
        ("a.txt", "1,2,3\n1,200.5,7,8\n", "a.txt, line 2: it has 4 cells"),
        ("a.txt", '"1,200.5",7,8\n', "a.txt, line 1"),
        ("a.txt", "nan 2 3\n4 inf 6\n", "a.txt: all of its 2 points are NaN"),
        ("a.txt", "1e300 2 3\n4 5 6\n", "a.txt: its coordinates are too large"),
        ("a.txt", "".join(f"{n} 1 2 3\n" for n in range(8)), "may number the points"),
        ("a.txt", ("1 " * 20 + "\n") * 3, "3 lines of 20 numbers"),
        ("a.txt", "", "a.txt: its shape"),
        ("a.off", "OFF\n6 2 0\n0 0", "a.off: cut off"),
        ("a.npy", "no array", "a.npy: cut off"),
    ],
)
def test_bad_clouds_are_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UnreadableError, match=message):
        read_cloud(tmp_path / name, mesh_points=10)


def test_an_array_with_a_column_for_each_point_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((3, 100)))
    with pytest.raises(UnreadableError, match=r"\(3, 100\).*Transpose"):
        read_cloud(tmp_path / "a.npy", mesh_points=10)


@pytest.mark.parametrize("name", ["no_faces.ply", "spaces.txt"])
def test_nan_points_are_left_out_and_counted_even_from_the_cache(tmp_path, capsys, name):
    text = CLOUDS[name].replace("3 0 0", "nan nan nan")
    make_files(tmp_path, **{f"{part}/{n}/{name}": text for part in ("train", "val") for n in "ab"})
    for _ in range(2):
        split = open_split(tmp_path, "eval", data__cache_gb=1)
        assert len(np.unique(split.load(0, None)["points"], axis=0)) == 5
        assert not split.inspect(0) + split.inspect(1)
        assert capsys.readouterr().out.count("1 of its 6 points are NaN") == 1
        assert "10 of 12 points are kept" in split._summary_for_check()[0]


def test_clouds_with_no_extent_are_summed_up(tmp_path, capsys):
    files = {f"{part}/{n}/0.txt": "1 2 3\n" * 5 for part in ("train", "val") for n in "ab"}
    split = open_split(make_files(tmp_path, **files), "train")
    for index in range(len(split)):
        split.inspect(index)
    split._summary_for_check()
    assert "In 2 of 2 clouds, all points are at one place" in capsys.readouterr().out


def test_modelnets_name_lists_parse_to_their_published_counts(real_data, tmp_path):
    with tarfile.open(real_data / "lists.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    layout = CloudLayout(tmp_path / "lists/modelnet", make_config("points/small").data)
    train = layout.listing("train").items
    assert len(train) == 9843
    assert len(layout.listing("eval").items) == 2468
    assert len(layout.classes()) == 40
    assert "night_stand/night_stand_0001.txt" in {item.path for item in train}


def test_splits_are_found_inside_the_class_folders(tmp_path):
    layout = CloudLayout(write_modelnet(tmp_path, "plain.off"), make_config("points/small").data)
    train = [item.path for item in layout.listing("train").items]
    test = [item.path for item in layout.listing("eval").items]
    assert train == ["bed/train/plain.off", "sofa/train/plain.off"]
    assert test == ["bed/test/plain.off", "sofa/test/plain.off"]


@pytest.fixture
def hdf5_root(tmp_path):
    labels_by_file = {"train0": [0, 1], "train1": [1], "test0": [1, 0]}
    for name, labels in labels_by_file.items():
        with h5py.File(tmp_path / f"ply_data_{name}.h5", "w") as file:
            file["data"] = np.random.default_rng(0).random((len(labels), 200, 3))
            file["label"] = np.uint8(labels)[:, None]
    (tmp_path / "shape_names.txt").write_text("sofa\nbed\n")
    return tmp_path


def test_hdf5_files_join_and_take_their_class_names(hdf5_root):
    assert CloudLayout(hdf5_root, make_config("points/small").data).classes() == ["sofa", "bed"]
    assert open_split(hdf5_root, "train").labels.tolist() == [0, 1, 1]


def test_a_cloud_is_resampled_into_the_unit_sphere(hdf5_root):
    points = open_split(hdf5_root, "eval", data__points=128).load(1, None)["points"]
    assert points.shape == (128, 3)
    assert np.linalg.norm(points, axis=1).max() == pytest.approx(1)
    np.testing.assert_allclose(points.mean(0), 0, atol=1e-6)


@pytest.mark.parametrize(
    ("file_name", "up_axis", "expected"),
    [
        ("plain.off", "auto", "z"),
        ("joined.OFF", "auto", "z"),
        ("mesh.obj", "auto", "y"),
        ("plain.off", "x", "x"),
        ("plain.off", "y", "y"),
        ("spaces.txt", "z", "z"),
    ],
)
def test_clouds_rotate_about_the_up_axis(tmp_path, file_name, up_axis, expected):
    write_modelnet(tmp_path, file_name)
    plain = training_points(tmp_path)
    rotated = training_points(tmp_path, data__rotate=180, data__up_axis=up_axis)

    axis = "xyz".index(expected)
    np.testing.assert_allclose(rotated[:, axis], plain[:, axis], atol=1e-6)
    # The points' inner products are kept, so it is a rotation and no distortion.
    np.testing.assert_allclose(rotated @ rotated.T, plain @ plain.T, atol=1e-6)
    assert np.abs(rotated - plain).max() > 0.1


@pytest.mark.parametrize(("count", "rows"), [(128, range(128)), (250, [*range(200), *range(50)])])
def test_the_first_points_are_taken_in_their_order_and_repeated_if_too_few(hdf5_root, count, rows):
    with h5py.File(hdf5_root / "ply_data_train0.h5") as file:
        first = file["data"][0][rows]
    centred = first - first.mean(0)
    points = training_points(hdf5_root, data__sampling="first", data__points=count)
    np.testing.assert_allclose(points, centred / np.linalg.norm(centred, axis=1).max(), atol=1e-6)


def test_tilts_are_gaussian_angles_about_each_axis_clipped_at_three_deviations(hdf5_root):
    keys = {"data__sampling": "first", "data__points": 8}
    plain = training_points(hdf5_root, **keys)
    split = open_split(hdf5_root, "train", **NO_AUGMENTATION | keys, data__tilt=4)
    rng = np.random.default_rng(0)
    angles = []
    for _ in range(500):
        rotation, distortion = Rotation.align_vectors(split.load(0, rng)["points"], plain)
        assert distortion < 1e-3
        angles.append(rotation.as_euler("xyz", degrees=True))
    np.testing.assert_allclose(np.std(angles, axis=0), 4, rtol=0.1)
    assert np.abs(angles).max() == pytest.approx(12, abs=1e-3)


def test_the_cache_changes_nothing(tmp_path):
    write_modelnet(tmp_path, "plain.off")
    uncached = training_points(tmp_path, data__cache_gb=0)
    while_caching = training_points(tmp_path, data__cache_gb=1)
    from_cache = training_points(tmp_path, data__cache_gb=1)
    np.testing.assert_array_equal(while_caching, uncached)
    np.testing.assert_array_equal(from_cache, uncached)
