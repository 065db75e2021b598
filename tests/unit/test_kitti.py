"""KITTI's files, box geometry and average precision."""

import dataclasses
import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.configs import ROOT
from tftrain import InputError, cli, geometry, score
from tftrain.metrics.kitti import kitti_metrics, too_few_truths
from tftrain.tasks.lidar import kitti

CAR = "Car 0.00 0 -1.65 884.52 178.31 956.41 240.18 1.59 1.59 2.47 8.48 1.75 19.96 -1.25"
some_box = st.tuples(
    *[st.floats(-3, 3)] * 3,
    *[st.floats(0.3, 5)] * 3,
    st.floats(-7, 7) | st.sampled_from([0, np.pi / 2, np.pi]),
).map(lambda values: np.array([values]))


def polygon(box):
    x, _, z, length, _, width, yaw = box[0]
    upright = shapely.box(x - length / 2, z - width / 2, x + length / 2, z + width / 2)
    return shapely.affinity.rotate(upright, -yaw, (x, z), use_radians=True)


def objects(tmp_path, *lines, are_results=False):
    (path := tmp_path / "000007.txt").write_text("\n".join(lines))
    return kitti.read_objects(path, are_results=are_results)


@given(some_box, some_box)
def test_overlaps_match_a_polygon_library(first, second):
    shared = shapely.intersection(polygon(first), polygon(second), grid_size=1e-9).area
    bev, full = geometry.box_overlaps(first, second)
    assert bev[0] == pytest.approx(
        shared / (polygon(first).area + polygon(second).area - shared), abs=1e-6
    )
    spans = [(box[0, 1] - box[0, 4] / 2, box[0, 1] + box[0, 4] / 2) for box in (first, second)]
    volume = shared * max(min(x[1] for x in spans) - max(x[0] for x in spans), 0)
    assert full[0] == pytest.approx(
        volume / (first[0, 3:6].prod() + second[0, 3:6].prod() - volume), abs=1e-6
    )


@given(some_box)
def test_a_box_overlaps_itself_fully_at_any_yaw(box):
    np.testing.assert_allclose(geometry.box_overlaps(box, box), 1)


def test_all_72_values_match_the_devkit_without_tensorflow(real_data, tmp_path):
    with tarfile.open(real_data / "kitti_scoring.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder, output = tmp_path / "kitti_scoring", tmp_path / "scores.json"
    flags = [f"--truth={folder}", f"--results={folder / 'results'}", f"--output={output}"]
    command = [sys.executable, "-X", "importtime", "-m", "tftrain.score", "kitti", *flags]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "tensorflow" not in result.stderr and "Cyclist AP" in result.stdout
    expected = json.loads((folder / "expected.json").read_text())
    assert json.loads(output.read_text()) == pytest.approx(expected, abs=0.01)
    truths = [kitti.read_objects(path) for path in sorted(folder.glob("label_2/*"))[:1500]]
    assert set(np.round(list(kitti_metrics(truths, truths).values()), 6)) == {100}


def test_false_positives_count_in_empty_frames_and_few_truths_are_remarked_on(tmp_path):
    car, nothing = objects(tmp_path, CAR), objects(tmp_path)
    truths = [car] * 50 + [nothing] * 50
    assert kitti_metrics(truths, truths)["car_3d_easy_r40"] == 100
    assert kitti_metrics(truths, [car] * 100)["car_3d_easy_r40"] == 50
    assert kitti_metrics(truths, [nothing] * 100)["car_3d_easy_r40"] == 0
    van = dataclasses.replace(car, types=np.array(["van"]))
    assert kitti_metrics([car] * 50 + [van] * 50, [car] * 100)["car_3d_easy_r40"] == 100
    assert kitti_metrics([car] * 21, [car] * 21)["car_3d_easy_r40"] == 50
    assert "car easy has 21" in too_few_truths([car] * 21, ["car"])
    assert not too_few_truths(truths, ["car"])


@pytest.mark.parametrize(
    "line", [CAR.rpartition(" ")[0], CAR.replace("8.48", "nan"), CAR.replace("2.47", "-2")]
)
def test_a_bad_label_line_is_named(tmp_path, line):
    with pytest.raises(InputError, match=r"000007\.txt, line 3: expected"):
        objects(tmp_path, CAR, "", line)


def test_a_missing_result_file_or_score_is_named(tmp_path):
    for name in ("truth/000001.txt", "truth/000002.txt", "results/000001.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(CAR)
    (tmp_path / "frames.csv").write_text("\ufeff1\r\n")
    flags = [f"--truth={tmp_path / 'truth'}", f"--results={tmp_path / 'results'}"]
    for more, message in [
        ([], "no result file 000002.txt"),
        ([f"--frames={tmp_path / 'frames.csv'}"], "line 1: expected 16"),
    ]:
        score.FLAGS.unparse_flags()
        with pytest.raises(InputError, match=message):
            score.main("kitti", cli.parse(flags + more, score.FLAGS))
