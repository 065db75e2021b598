"""`check` finds all faults in one pass, and none in clean data."""

import re
import shutil
import tarfile

import numpy as np
import pytest

from tests.files import make_files
from tests.helpers import command, train
from tftrain import InputError
from tftrain.data.videos.encode import write_video
from tftrain.tasks.image.synthetic import write_shapes
from tftrain.tasks.lidar.synthetic import write_streets
from tftrain.tasks.reid.synthetic import write_identities
from tftrain.tasks.video.synthetic import write_moving_shapes


def check(root, recipe, capsys, **keys):
    """Returns all that was said, and whether training would fail."""
    try:
        command("check", "", f"--config={recipe}", data__root=root, model__width=2, **keys)
    except InputError as error:
        return capsys.readouterr().out + str(error), True
    return capsys.readouterr().out, False


def test_a_dozen_faults_are_found_in_one_pass(tmp_path, capsys):
    write_moving_shapes(tmp_path, counts=(4, 2))
    lists = {}
    for split in ("train", "val"):
        videos = sorted(tmp_path.glob(f"{split}/*/*"))
        lists[split] = [f"{video.relative_to(tmp_path)},{video.parent.name}" for video in videos]
    (tmp_path / "train/falling/000.mp4").write_bytes(b"")
    cut = tmp_path / "train/falling/001.mp4"
    cut.write_bytes(cut.read_bytes()[:2000])
    (tmp_path / "train/rising/000.mp4").write_text("not a video")
    (tmp_path / "train/rising/001.mp4").unlink()
    write_video(tmp_path / "train/still/000.mp4", np.zeros((3, 16, 16, 3), np.uint8))
    shutil.copy(tmp_path / "train/sideways/002.mp4", tmp_path / "val/sideways/001.mp4")
    lists["train"] += ["train/still/003.mp4,", "train/still/002.mp4,still,extra"]
    lists["val"] = [
        *lists["val"][:6],
        "train/rising/003.mp4,rising",
        "val/still/000.mp4,stil",
        ",x",
    ]
    for split, rows in lists.items():
        (tmp_path / f"{split}.csv").write_text("\n".join(["path,label", *rows]))
    said, fails = check(tmp_path, "video/small", capsys, init__weights="absent.pth")
    assert fails
    for expected in (
        "falling/000.mp4: the file is empty",
        "falling/001.mp4: cut off",
        "rising/000.mp4: cut off, damaged or not a video",
        "rising/001.mp4: the file is missing",
        "still/000.mp4 has 3 frames",
        "byte-identical to training files",
        f"val/sideways/001.mp4 = {tmp_path}/train/sideways/002.mp4",
        f"also trained on, so the score will be too high: {tmp_path}/train/rising/003.mp4",
        "train.csv, line 18: expected",
        "train.csv, line 19: expected",
        "val.csv, line 10: expected",
        "lacks: stil. Did you mean still?",
        "The eval split has no example of still",
        "4 of 16 train examples are unreadable",
        "absent.pth do not exist",
        "multiply-adds per example",
    ):
        assert expected in said


def test_a_query_with_no_match_is_a_warning_and_no_failure(tmp_path, capsys):
    write_identities(tmp_path)
    for path in tmp_path.glob("image_test/0070_*"):
        path.unlink()
    said, fails = check(tmp_path, "reid/small", capsys, train__trainable="embedding")
    assert not fails
    assert "2 of 60 queries have no match, and are skipped: image_query/0070_" in said
    assert "Frozen: backbone/" in said


def test_each_bad_kitti_frame_is_named(tmp_path, capsys):
    write_streets(tmp_path, counts=(3, 1))
    (tmp_path / "training/calib/000000.txt").unlink()
    (tmp_path / "training/velodyne/000003.bin").write_bytes(b"123")
    (tmp_path / "training/label_2/000001.txt").write_text("Car 1\nCar 2\n")
    said, fails = check(tmp_path, "lidar/small", capsys)
    assert fails
    for expected in ("calib/000000.txt", "000003.bin", "000001.txt, line 1", "000001.txt, line 2"):
        assert expected in said


@pytest.mark.parametrize(
    ("name", "recipe"),
    [("kitti", "lidar/small"), ("fights", "video/small"), ("omniglot", "reid/small")],
)
def test_real_data_is_clean(real_data, tmp_path, capsys, name, recipe):
    root = real_data / name
    if name == "omniglot":
        with tarfile.open(real_data / "omniglot.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        root = tmp_path / name
    if name == "fights":  # Decoding all of them takes most of a minute.
        for clip in sorted(root.glob("*/*/*"))[::8]:
            make_files(tmp_path, **{str(clip.relative_to(root)): clip.read_bytes()})
        root = tmp_path
    said, fails = check(root, recipe, capsys)
    assert not fails
    assert "No faults found" in said


def test_train_too_says_what_it_read_and_what_would_waste_the_run(tmp_path, capsys):
    data = tmp_path / "data"
    write_shapes(data, counts=(2, 1))
    shutil.copy(data / "train/star/000.png", data / "val/star/000.png")
    keys = {"model__width": 2, "train__steps": 1, "train__batch_size": 4, "train__tower_size": 4}
    warmup = {"schedule__unit": "steps", "schedule__warmup": 500}
    train(tmp_path / "run", recipe="image/small", data__root=data, **keys, **warmup)
    said = capsys.readouterr().out
    assert re.search(f"train: 8 images, from .*folders.*{data}", said)
    assert "1 of the 4 evaluated files are byte-identical to training files" in said
    assert "inside its warm-up of 500" in said
    assert "Best: the highest top1" in said
