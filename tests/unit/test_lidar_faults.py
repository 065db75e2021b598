"""Scans, images and labels that can be parsed, but would leave the model little or nothing."""

import functools
import io

import numpy as np
import pytest
from PIL import Image

from tests.configs import make_config
from tests.files import make_files
from tftrain import InputError, UnreadableError
from tftrain.data import faults
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.layouts import KittiLayout, unlabelled_frames
from tftrain.tasks.lidar.scan_forms import other_form
from tftrain.tasks.lidar.splits import LidarFrames, TrainingFrames

DATA = make_config("lidar/small", data__paste=0, data__eval="all", data__train="all").data
CAR = "Car 0 0 0 560 190 680 300 1.5 1.6 4 0 1.7 12 0"
CALIBRATION = (
    "P2: 720 0 620 0 0 720 180 0 0 0 1 0\n"
    "R0_rect: 1 0 0 0 1 0 0 0 1\n"
    "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
)
LARGE_CAMERA = CALIBRATION.replace("720 0 620 0 0 720 180", "2000 0 960 0 0 2000 640")

rng = np.random.default_rng(0)
ROAD = rng.uniform((15, -4, -1.7, 0), (30, 4, -1.6, 1), (384, 4))
ON_CAR = rng.uniform((11.3, -1.9, -1.6, 0), (12.7, 1.9, -0.3, 1), (256, 4))
SCAN = np.float32([*ROAD, *ON_CAR])
EXTRA = rng.random((len(SCAN), 4), np.float32)


def write_frames(root, count=3, scan=SCAN, calibration=CALIBRATION, label=CAR):
    files = {"all.txt": "\n".join(map(str, range(count)))}
    for number in range(count):
        files[f"velodyne/{number:06d}.bin"] = scan.tobytes()
        files[f"calib/{number:06d}.txt"] = calibration
        files[f"label_2/{number:06d}.txt"] = label
    return make_files(root, **files)


def write_images(root, suffix, size):
    (root / "image_2").mkdir(exist_ok=True)
    for scan in root.glob("velodyne/*"):
        Image.new("1", size).save(root / "image_2" / (scan.stem + suffix))


def for_training(root):
    return TrainingFrames(KittiLayout(root, DATA).listing("train"), DATA)


def for_evaluation(root):
    return LidarFrames(KittiLayout(root, DATA).listing("eval"), DATA)


def for_prediction(root):
    return LidarFrames(unlabelled_frames(root), DATA)


def check(split):
    for index in range(len(split)):
        split.inspect(index)
    return "\n".join(split._summary_for_check())


def saved(save):
    file = io.BytesIO()
    save(file, SCAN)
    return file.getvalue()


OTHER_FORMS = {
    "3 columns": SCAN[:, :3].tobytes(),
    "5 columns": np.hstack([SCAN, EXTRA[:, :1]]).tobytes(),
    "6 columns": np.hstack([SCAN, EXTRA[:, :2]]).tobytes(),
    "7 columns": np.hstack([SCAN, EXTRA[:, :3]]).tobytes(),
    "8 columns": np.hstack([SCAN, EXTRA]).tobytes(),
    "padding": np.hstack([SCAN, EXTRA * np.float32([30, 0, 0, 0])]).tobytes(),
    "not transposed": SCAN.T.tobytes(),
    "float64": SCAN.astype("<f8").tobytes(),
    "float16": SCAN.astype("<f2").tobytes(),
    "big-endian": SCAN.astype(">f4").tobytes(),
    "32-bit integers": (SCAN * 1000).astype("<i4").tobytes(),
    "16-bit integers": (SCAN * 1000).astype("<i2").tobytes(),
    "text": saved(np.savetxt),
    ".npy": saved(np.save),
    ".pcd": b"# .PCD v0.7\nDATA binary\n" + SCAN.tobytes(),
    "damaged": rng.bytes(4096),
}


@pytest.mark.parametrize("form", OTHER_FORMS)
def test_a_scan_of_another_form_is_named_whatever_its_size(tmp_path, form):
    data = OTHER_FORMS[form]
    whole_rows = len(data) // 16 * 16
    for size in (whole_rows, whole_rows - 4):
        (tmp_path / "0.bin").write_bytes(data[:size])
        with pytest.raises(UnreadableError, match=f"0.bin: it looks like [^:]*{form}"):
            kitti.read_scan(tmp_path / "0.bin")


def spinning_sensor(misses):
    """Sixteen beams that point down and up in turn. Most of those that point up hit nothing."""
    azimuth = np.linspace(-np.pi, np.pi, 400)[:, None]
    elevation = np.radians([-15, 1, -13, 3, -11, 5, -9, 7, -7, 9, -5, 11, -3, 13, -1, 15])
    distance = np.where(elevation < 0, -1.7 / np.tan(elevation), 40)
    columns = [np.cos(azimuth), np.sin(azimuth), np.tan(elevation), 2]
    scan = np.stack(np.broadcast_arrays(*columns), -1) * distance[:, None]
    if misses is not None:
        scan[:, 5::2] = misses
    return scan


@pytest.mark.parametrize(
    "scan",
    [SCAN, SCAN * (1, 1, 1, 255), SCAN * (1, 1, 1, 0), *map(spinning_sensor, (None, 0, np.nan))],
)
def test_scans_of_other_sensors_are_not_mistaken_for_another_form(scan):
    assert other_form(scan.astype("<f4").tobytes()) is None


@pytest.mark.parametrize("open_split", [for_training, for_evaluation, for_prediction])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"scan": np.hstack([SCAN, EXTRA[:, :1]])}, "3 of 3 sampled scans .* 5 columns"),
        ({"scan": SCAN * np.float32([1000, 1000, 1000, 1])}, "no point is in view .* in metres"),
        ({"scan": SCAN * np.float32([-1, 1, 1, 1])}, "no point is in view .* Tr_velo_to_cam"),
        ({"calibration": CALIBRATION.replace("180 0", "180 9000")}, "outside its image of 1242x"),
        ({"calibration": LARGE_CAMERA}, "000000.png: the image is missing.* too: 000001, 000002"),
    ],
)
def test_a_split_that_gives_the_model_no_points_is_refused(tmp_path, open_split, fault, message):
    with pytest.raises(InputError, match=message):
        open_split(write_frames(tmp_path, **fault))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"label": CAR.replace("Car", "Vehicle")}, r"data.types \(Car\), only vehicle 3"),
        ({"label": ""}, "nothing to learn.* no box of data.types"),
        ({"label": CAR.replace("0 1.7 12", "12 0 -1")}, "another frame than the points"),
        ({"scan": SCAN[:, [1, 2, 0, 3]] * np.float32([-1, -1, 1, 1])}, "another frame"),
        ({"label": CAR.replace("1.7 12", "1.7 50")}, "nothing to learn.* 0 of 3 boxes hold"),
        ({"scan": SCAN[:0]}, "nothing to learn.* The scans are empty"),
    ],
)
def test_training_that_cannot_learn_is_refused(tmp_path, fault, message):
    with pytest.raises(InputError, match=message):
        for_training(write_frames(tmp_path, **fault))


@pytest.mark.parametrize(
    ("fault", "warning"),
    [
        ({"scan": SCAN * np.float32([1, 1, 1, 255])}, "not within 0 to 1"),
        ({"scan": np.float32([*SCAN, [np.nan] * 4])}, "1 of its 641 points are NaN"),
        ({"label": CAR.replace("560 190 680 300", "0 0 0 0")}, "3 of 3 2D boxes are empty"),
        ({"label": f"{CAR}\n{CAR.replace('Car', 'vehicle')}"}, "left out: vehicle 3"),
        ({"label": CAR.replace("Car", "Van")}, "Every score will be 0"),
        ({"label": CAR.replace("1.7 12", "1.7 50")}, "0 of 3 boxes hold a point"),
    ],
)
def test_an_oddity_of_all_frames_gets_one_warning(tmp_path, capsys, fault, warning):
    check(for_evaluation(write_frames(tmp_path, **fault)))
    said = capsys.readouterr().out
    assert warning in said
    assert said.count("Warning") == 1


def test_sound_frames_get_no_warning_and_what_survives_is_counted(tmp_path, capsys):
    behind = SCAN[:10] * np.float32([-1, 1, 1, 1])
    aside = SCAN[:5] + np.float32([0, 35, 0, 0])
    label = f"{CAR.upper()}\n{CAR.replace('Car', 'Van')}"
    split = for_training(write_frames(tmp_path, 2, np.vstack([SCAN, behind, aside]), label=label))
    summary = check(split)
    assert "1,280 of 1,310 points are in view" in summary
    assert "20 out of range, 10 outside the image" in summary
    assert "2 of 2 boxes hold points in view, with a median of 256" in summary
    assert "2 with no image, taken as 1242x375; boxes not in data.types: van 2" in split.describe()
    assert not capsys.readouterr().out


@pytest.mark.parametrize("suffix", [".jpg", ".JPEG", ".tif"])
def test_an_image_of_any_format_gives_the_size(tmp_path, suffix):
    write_images(write_frames(tmp_path, 1, calibration=LARGE_CAMERA), suffix, (1920, 1280))
    (frame,) = for_prediction(tmp_path).frames
    assert frame.image_size == (1920, 1280)
    assert len(frame.read_points()) == 640


def test_images_that_do_not_fit_the_calibration_or_each_other_are_named(tmp_path, capsys):
    write_images(write_frames(tmp_path), ".jpg", (700, 260))
    for_prediction(tmp_path)
    assert "in 3 of 3 frames, the image does not fit" in capsys.readouterr().out
    write_images(tmp_path, ".bmp", (1242, 375))
    with pytest.raises(InputError, match=r"000000\.bmp is 1242x375, 000000\.jpg is 700x260"):
        for_prediction(tmp_path)


def test_opening_reads_only_some_scans_and_a_bad_one_is_found_when_loaded(tmp_path, monkeypatch):
    write_frames(tmp_path, count=20)
    (tmp_path / "velodyne/000000.bin").write_bytes(OTHER_FORMS["5 columns"])
    read_scan = functools.cache(kitti.read_scan)
    monkeypatch.setattr(kitti, "read_scan", read_scan)
    split = for_training(tmp_path)
    assert read_scan.cache_info().misses == 16
    with pytest.raises(UnreadableError, match="5 columns"):
        split.load(0, np.random.default_rng(0))


def test_check_hears_once_of_a_fault_that_frames_share(tmp_path):
    write_frames(tmp_path, count=9, label="Car 1\nCar 2")
    with faults.collecting() as errors:
        KittiLayout(tmp_path, DATA).listing("train")
    (error,) = errors
    assert error.endswith("000006 and 2 more.")


def test_files_that_are_passed_over_are_counted(tmp_path, capsys):
    make_files(write_frames(tmp_path), "velodyne/000003.pcd", "label_2/000003.txt")
    KittiLayout(tmp_path, make_config("lidar/small").data).listing("train")
    said = capsys.readouterr().out
    assert "skipped: 1 .pcd" in said
    assert "1 of 4 label files have no scan" in said


@pytest.mark.parametrize(
    ("name", "message"),
    [("drive/tracklet_labels.xml", "raw format.* tracklets"), ("label_02/0000.txt", "tracking")],
)
def test_kittis_other_formats_are_named(tmp_path, name, message):
    with pytest.raises(InputError, match=f"{message}.* Convert it"):
        KittiLayout(make_files(tmp_path, name), DATA)
