"""Frame-mAP, against AVA's official evaluation and against worked cases.

The files in tests/data/ava are generated. They have duplicate and stray detections, missed and
overlapping people, a key frame with no truth, an id that the label map lacks, and a class each
that is never true, never found, tied in score, and on the very threshold of overlap.

The answers for them come from Evaluation/get_ava_performance.py of
github.com/activitynet/ActivityNet at commit 3fee089, the last that takes excluded timestamps. It
leaves the order of equal scores open, so hits tie only with hits, and misses with misses.
"""

import numpy as np
import pytest

from tests.configs import ROOT
from tftrain import InputError
from tftrain.metrics.frame_map import Boxes, frame_map
from tftrain.tasks.action.scoring import score_files

FILES = ROOT / "tests/data/ava"
OFFICIAL = {
    "map": 0.502422693047693,
    "ap/stand": 0.6947802197802198,
    "ap/talk": 0.7428710178710177,
    "ap/walk": 0.7018849206349207,
    "ap/never found": 0.0,
    "ap/tied": 0.625,
    "ap/borderline": 0.25,
}
OFFICIAL_WITH_EXCLUSIONS = {
    "map": 0.5153032593508783,
    "ap/stand": 0.6759259259259258,
    "ap/talk": 0.7492269635126776,
    "ap/walk": 0.7666666666666668,
    "ap/never found": 0.0,
    "ap/tied": 0.65,
    "ap/borderline": 0.25,
}
WHOLE = (0, 0, 1, 1)
MOST = (0, 0, 1, 0.8)


def score_generated(**lists):
    label_map = FILES / "label_map.pbtxt"
    return score_files(FILES / "truth.csv", FILES / "results.csv", label_map=label_map, **lists)


def one_class_map(truth, detections):
    """Takes rows of a key frame and a box, which for a detection end in its score."""
    true_frames, true_boxes = zip(*truth, strict=True)
    frames, boxes, scores = zip(*detections, strict=True)
    return frame_map(
        Boxes.from_multi_hot(true_frames, np.array(true_boxes), np.ones((len(truth), 1))),
        Boxes.from_scores(frames, np.array(boxes), np.array(scores)[:, None]),
    )


def test_the_scores_equal_the_official_ones(capsys):
    assert score_generated() == pytest.approx(OFFICIAL, abs=1e-12)
    assert "have ids that the label map lacks" in capsys.readouterr().out


def test_the_scores_equal_the_official_ones_with_key_frames_excluded():
    scores = score_generated(excluded=FILES / "excluded.csv")
    assert scores == pytest.approx(OFFICIAL_WITH_EXCLUSIONS, abs=1e-12)


def test_listing_the_other_key_frames_equals_excluding_some(tmp_path):
    keys = {f"{video},{second:04d}" for video in ("-Xa1", "b_22") for second in range(900, 960)}
    keys -= set((FILES / "excluded.csv").read_text().split())
    (tmp_path / "frames.csv").write_text("\n".join(keys))
    scores = score_generated(frames=tmp_path / "frames.csv")
    assert scores == pytest.approx(OFFICIAL_WITH_EXCLUSIONS, abs=1e-12)


def test_without_a_label_map_every_true_id_is_scored():
    scores = score_files(FILES / "truth.csv", FILES / "results.csv")
    assert list(scores) == ["map", "ap/1", "ap/2", "ap/4", "ap/6", "ap/7", "ap/8", "ap/9"]
    assert scores["ap/4"] == pytest.approx(OFFICIAL["ap/walk"])


def test_a_truth_with_no_box_left_is_refused(tmp_path):
    (tmp_path / "frames.csv").write_text("other,902\n")
    with pytest.raises(InputError, match="has no box to score"):
        score_generated(frames=tmp_path / "frames.csv")


def test_mmaction2s_test_data_gets_its_published_score(real_data):
    folder = real_data / "ava/scoring"
    for label_map, name in [(None, "ap/3"), (folder / "action_list.txt", "ap/action3")]:
        scores = score_files(folder / "gt.csv", folder / "pred.csv", label_map=label_map)
        assert scores["map"] == pytest.approx(0.09385522, abs=1e-8)
        assert name in scores


def test_a_detection_claims_its_best_truth_even_if_that_is_taken():
    truth = [("a", WHOLE), ("a", MOST)]
    detections = [("a", WHOLE, 4), ("a", WHOLE, 3), ("b", MOST, 2), ("a", MOST, 1)]
    assert one_class_map(truth, detections) == pytest.approx((1 + 2 / 4) / 2)


def test_detections_of_equal_score_rank_in_the_order_of_their_rows():
    hit = ("a", WHOLE, 1)
    miss = ("b", WHOLE, 1)
    assert one_class_map([("a", WHOLE)], [hit, miss]) == 1
    assert one_class_map([("a", WHOLE)], [miss, hit]) == 0.5


def test_a_score_that_is_not_finite_gives_no_result():
    assert np.isnan(one_class_map([("a", WHOLE)], [("a", WHOLE, np.nan)]))
