"""Which way a metric is better, and which record is the best."""

import math

import pytest

from tftrain.metrics.direction import direction_of
from tftrain.rundir.ranking import Ranking

NAMES = {
    "min": "loss val_loss logloss MSELoss loss/iou dice_loss mse valMSE RMSE mae l1 perplexity wer "
    "error errors top1_error error_top5 word_error_rate mean_absolute_error brier_score",
    "max": "score accuracy top1 top_5 clip_top1 rank1 mAP mIoU meanIoU AP50 f1 f1_score r2 "
    "terrain_iou gloss_accuracy flower_recall pool/top1",
    None: "mean lower answer glossiness mean_rank neg_mean_squared_error anomaly_score 误差 "
    "error_detection_f1 recall_at_fpr map_l2",
}


@pytest.mark.parametrize("direction", NAMES)
def test_whole_words_tell_the_direction(direction):
    names = NAMES[direction].split()
    assert {name: direction_of(name) for name in names} == dict.fromkeys(names, direction)


def records_of(name, values):
    return [
        {"step": step, "examples": 9, "score": value, name: value, "top1": value}
        for step, value in enumerate(values)
    ]


@pytest.mark.parametrize(
    ("name", "mode", "step", "line"),
    [
        ("mse", "auto", 2, "Best: the lowest mse"),
        ("iou", "auto", 3, "Best: the highest iou"),
        ("mse", "max", 3, "Best: the highest mse, by eval.mode=max"),
        ("gap", "min", 2, "Best: the lowest gap, by eval.mode=min"),
    ],
)
def test_the_score_goes_by_the_metric_that_it_repeats(name, mode, step, line):
    records = records_of(name, [None, 0.5, 0.1, 0.9, math.nan, 0.1, 0.9])
    ranking = Ranking("score", mode)
    assert ranking.best(records)["step"] == step
    assert ranking.best(records, name)["step"] == step
    assert ranking.best(records, "top1")["step"] == 3
    assert ranking.describe(records) == line


def test_a_name_that_does_not_tell_points_to_the_key():
    assert "eval.mode=min" in Ranking("score", "auto").describe(records_of("gap", [1]))


def test_a_score_of_the_tasks_own_is_not_taken_for_a_loss_that_once_equals_it():
    records = [{"step": 1, "score": 3, "loss": 2}, {"step": 2, "score": 1, "loss": 1}]
    assert Ranking("score", "auto").best(records)["step"] == 1
