"""KITTI's average precision, against the official devkit and worked cases."""

import collections
import dataclasses
import json
import subprocess
import sys
import tarfile

import numpy as np
import pytest

from tests.configs import ROOT
from tests.files import make_files
from tftrain import InputError, cli, score
from tftrain.metrics.kitti import kitti_metrics, too_few_truths
from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.scoring import score_files

GENERATED = ROOT / "tests/data/kitti_scoring"
GENERATED_FRAMES = 36
CAR = "Car 0.00 0 -1.65 884.52 178.31 956.41 240.18 1.59 1.59 2.47 8.48 1.75 19.96 -1.25"


def unpack_frames(packed, folder):
    """Writes one file a frame, from lines that each start with their frame's number."""
    texts = collections.defaultdict(str)
    for line in packed.read_text().splitlines(keepends=True):
        frame, _, rest = line.partition(" ")
        texts[int(frame)] += rest
    files = {f"{frame:06d}.txt": texts[frame] for frame in range(GENERATED_FRAMES)}
    return make_files(folder, **files)


def easy_car_ap(truths, results):
    return kitti_metrics(truths, results, ["car"])["car_3d_easy_r40"]


@pytest.fixture
def car(tmp_path):
    """A frame with one easy car."""
    (tmp_path / "car.txt").write_text(CAR)
    return kitti.read_objects(tmp_path / "car.txt")


@pytest.fixture
def nothing(tmp_path):
    """A frame with no objects."""
    (tmp_path / "nothing.txt").touch()
    return kitti.read_objects(tmp_path / "nothing.txt")


@pytest.fixture(scope="module")
def real_scoring(real_data, tmp_path_factory):
    """KITTI's val labels, a real detector's results, and the devkit's values for them."""
    folder = tmp_path_factory.mktemp("real")
    with tarfile.open(real_data / "kitti_scoring.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "kitti_scoring"


def test_all_72_values_match_the_devkit_on_generated_frames(tmp_path):
    """The frames are random, and dense in the cases that the devkit has a rule for.

    They have the three classes, their neighbouring classes and DontCare regions; heights,
    truncations and overlaps exactly at the limits; crowded truths; detections that are too small,
    doubled or tied in score; and frames with no truth or no detection.

    devkit.json comes from cpp/evaluate_object.cpp of KITTI's object devkit (Geiger, Lenz and
    Urtasun), as github.com/sunnyln/kitti-devkit has it at commit c735595, run with the number of
    frames set to 36 and no plots. The devkit writes curves of 41 samples, to six decimals. R40 is
    the mean of samples 1 to 40, as its readme says, and R11 that of samples 0, 4, ..., 40.
    """
    labels = unpack_frames(GENERATED / "labels.txt", tmp_path / "labels")
    results = unpack_frames(GENERATED / "results.txt", tmp_path / "results")
    expected = json.loads((GENERATED / "devkit.json").read_text())
    assert score_files(labels, results) == pytest.approx(expected, abs=1e-4)


def test_all_72_values_match_the_devkit_on_real_frames_without_tensorflow(real_scoring, tmp_path):
    output = tmp_path / "scores.json"
    command = [sys.executable, "-X", "importtime", "-m", "tftrain.score", "kitti"]
    flags = [f"--truth={real_scoring}", f"--results={real_scoring}/results", f"--output={output}"]
    result = subprocess.run(command + flags, cwd=ROOT, capture_output=True, text=True, check=True)

    expected = json.loads((real_scoring / "expected.json").read_text())
    assert json.loads(output.read_text()) == pytest.approx(expected, abs=1e-4)
    assert "Cyclist AP" in result.stdout
    assert "tensorflow" not in result.stderr


def test_real_labels_score_100_against_themselves(real_scoring):
    paths = sorted(real_scoring.glob("label_2/*"))[:1500]
    truths = [kitti.read_objects(path) for path in paths]
    np.testing.assert_allclose(list(kitti_metrics(truths, truths).values()), 100, atol=5e-7, rtol=0)


def test_perfect_results_score_100_and_none_score_0(car, nothing):
    truths = [car] * 50 + [nothing] * 50
    assert easy_car_ap(truths, truths) == 100
    assert easy_car_ap(truths, [nothing] * 100) == 0


def test_false_positives_count_in_frames_with_no_truth(car, nothing):
    assert easy_car_ap([car] * 50 + [nothing] * 50, [car] * 100) == 50


def test_a_van_that_is_detected_as_a_car_is_no_false_positive(car):
    van = dataclasses.replace(car, types=np.array(["van"]))
    assert easy_car_ap([car] * 50 + [van] * 50, [car] * 100) == 100


def test_the_last_true_positive_gives_a_sample_however_far_its_recall_is(car, nothing):
    # The second of these has a recall of 1/100, and stands for 1/40.
    assert easy_car_ap([car] * 200, [car] * 2 + [nothing] * 198) == 2.5


@pytest.mark.parametrize(("count", "cap"), [(21, 50), (40, 97.5)])
def test_few_truths_cap_the_score_and_are_remarked_on(car, count, cap):
    truths = [car] * count
    assert easy_car_ap(truths, truths) == cap
    assert f"car easy has {count}" in too_few_truths(truths, ["car"])


def test_41_truths_are_enough(car):
    truths = [car] * 41
    assert easy_car_ap(truths, truths) == 100
    assert too_few_truths(truths, ["car"]) == ""


def score_one_frame(folder, truth, results):
    make_files(folder, **{"truth/000000.txt": truth, "results/000000.txt": results})
    return score_files(folder / "truth", folder / "results")


NO_RECTANGLE = CAR.replace("884.52 178.31 956.41 240.18", "0 0 0 0")


@pytest.mark.parametrize(
    ("truth", "results", "warning"),
    [
        (NO_RECTANGLE, f"{CAR} 1", "truth: 1 of 1 2D boxes are empty"),
        (CAR, f"{NO_RECTANGLE} 1", "results: 1 of 1 2D boxes are empty"),
        (CAR, f"{CAR} 1\n{CAR.replace('Car', 'Cars')} 1", "are left out: cars 1"),
        (CAR, CAR.replace("8.48 1.75 19.96", "20 -8.5 -1.7") + " 1", "in the lidar's frame"),
        (CAR, CAR.replace("1.59 1.59 2.47", "-1 -1 -1") + " 1", "3D boxes have no height"),
        (f"{CAR} 0.9\n{CAR} 0.8", f"{CAR} 1", "swapped"),
        (CAR, "", "results has no Car"),
    ],
)
def test_boxes_that_cannot_count_get_one_warning(tmp_path, capsys, truth, results, warning):
    score_one_frame(tmp_path, truth, results)
    said = capsys.readouterr().out
    assert warning in said
    assert said.count("Warning") == 1


@pytest.mark.parametrize(
    ("truth", "results", "message"),
    [
        (CAR, CAR.replace("Car", "0") + " 1", "results has no Car, .* only 0 1"),
        (CAR.replace("Car", "Vehicle"), f"{CAR} 1", "truth has no Car, .* only vehicle 1"),
        (f"{CAR} 1", CAR, "swapped"),
    ],
)
def test_files_that_cannot_be_scored_are_refused(tmp_path, truth, results, message):
    with pytest.raises(InputError, match=message):
        score_one_frame(tmp_path, truth, results)


def test_results_without_a_label_file_are_named(tmp_path, capsys):
    make_files(tmp_path, "results/000001.txt")
    score_one_frame(tmp_path, CAR, f"{CAR} 1")
    assert "no label file for 000001.txt" in capsys.readouterr().out


def test_a_missing_result_file_is_named(tmp_path):
    make_files(tmp_path, "truth/000001.txt", "truth/000002.txt", "results/000001.txt")
    with pytest.raises(InputError, match=r"no result file 000002\.txt"):
        score_files(tmp_path / "truth", tmp_path / "results")


def test_only_listed_frames_are_read_and_a_result_without_a_score_is_named(tmp_path):
    files = {
        "truth/000001.txt": CAR,
        "truth/000002.txt": CAR,
        "results/000001.txt": CAR,
        "frames.csv": "\ufeff1\r\n",
    }
    make_files(tmp_path, **files)
    flags = [
        f"--truth={tmp_path}/truth",
        f"--results={tmp_path}/results",
        f"--frames={tmp_path}/frames.csv",
    ]
    score.FLAGS.unparse_flags()
    with pytest.raises(InputError, match=r"000001\.txt, line 1: expected 16"):
        score.main("kitti", cli.parse(flags, score.FLAGS))
