"""Scans and clouds in the formats that sensors' tools write. The files are written by hand here."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tftrain.data.point_files import read_columns
from tftrain.errors import UnreadableError
from tftrain.tasks.lidar.custom.sensor import Sensor
from tftrain.tasks.points.decode import read_cloud

POINTS = np.random.default_rng(0).uniform(1, 9, (40, 4)).astype("<f4")
SENSOR = Sensor((-9, -9, -9, 9, 9, 9), ("intensity",), (1.0,), bin_columns=5)
TEXT = "".join(" ".join(map(str, row)) + "\n" for row in POINTS).encode()


def pcd(kind, body):
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\n"
        f"COUNT 1 1 1 1\nWIDTH 40\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 40\nDATA {kind}\n"
    )
    return header.encode() + body


def ply(kind, body):
    fields = "".join(f"property float {name}\n" for name in ("x", "y", "z", "reflectance"))
    return f"ply\nformat {kind} 1.0\nelement vertex 40\n{fields}end_header\n".encode() + body


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


PADDED = np.dtype(
    {"names": [*"xyz", "intensity"], "formats": ["<f4"] * 4, "offsets": [0, 4, 8, 16]}
)
FILES = {
    "text.pcd": pcd("ascii", TEXT),
    "windows.pcd": pcd("ascii", TEXT).replace(b"\n", b"\r\n"),
    "aligned.pcd": pcd("ascii", TEXT.replace(b" ", b" \t").replace(b"\n", b" \n")),
    "binary.PCD": pcd("binary", POINTS.tobytes()),
    "text.ply": ply("ascii", TEXT),
    "binary.ply": ply("binary_little_endian", POINTS.tobytes()),
    "pcl.ply": ply("binary_little_endian", POINTS.tobytes()).replace(
        b"end_", b"element face 0\nend_"
    ),
    "records.npy": npy(np.rec.fromarrays(POINTS.T, names="x,y,z,intensity").astype(PADDED)),
    "five.bin": np.column_stack([POINTS, np.arange(40, dtype="<f4")]).tobytes(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_scan_has_the_same_points_in_each_format(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    assert_allclose(SENSOR.read(tmp_path / name), POINTS, rtol=1e-6)


@pytest.mark.parametrize("name", FILES)
def test_a_scan_that_is_cut_off_is_unreadable(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name][:-130])
    with pytest.raises(UnreadableError, match=name):
        SENSOR.read(tmp_path / name)


def test_a_bin_file_of_another_width_names_the_key(tmp_path):
    (tmp_path / "four.bin").write_bytes((POINTS * np.float32([9, 9, 0.2, 0.1])).tobytes())
    with pytest.raises(UnreadableError, match=r"data\.bin_columns"):
        SENSOR.read(tmp_path / "four.bin")


def test_a_scan_without_a_feature_says_what_it_has(tmp_path):
    np.save(tmp_path / "plain.npy", POINTS[:, :3])
    with pytest.raises(UnreadableError, match=r"columns x, y, z, and data\.features needs"):
        SENSOR.read(tmp_path / "plain.npy")


def test_the_points_task_reads_pcd(tmp_path):
    (tmp_path / "a.pcd").write_bytes(FILES["text.pcd"])
    cloud = read_cloud(tmp_path / "a.pcd", mesh_points=0)
    assert_allclose(cloud - cloud[0], POINTS[:, :3] - POINTS[0, :3], atol=1e-5)


def test_a_text_ply_whose_last_point_is_cut_short_is_unreadable(tmp_path):
    (tmp_path / "a.ply").write_bytes(FILES["text.ply"].rsplit(b" ", 3)[0])
    with pytest.raises(UnreadableError, match="cut off"):
        SENSOR.read(tmp_path / "a.ply")


def test_a_packed_colour_is_unpacked(tmp_path):
    points = POINTS.copy()
    points[:, 3] = np.uint32([0xFFC86432]).view("<f4")
    (tmp_path / "a.pcd").write_bytes(pcd("binary", points.tobytes()).replace(b"intensity", b"rgb"))
    columns = read_columns(tmp_path / "a.pcd")
    assert [columns[name][0] for name in ("red", "green", "blue")] == [200, 100, 50]
