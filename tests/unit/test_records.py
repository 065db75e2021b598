"""Records in metrics.jsonl, and as lines of the log."""

import math

import pytest

from tftrain.rundir.records import Records, describe_metrics


def test_a_line_cut_short_is_dropped(tmp_path):
    records = Records(tmp_path)
    records.path.write_text('{"step": 1}\n{"step": 2, "lo')
    assert records.read() == {1: {"step": 1}}
    records.append({"step": 2})
    assert records.path.read_text() == '{"step": 1}\n{"step": 2}\n'


def test_a_number_that_is_not_finite_is_written_as_null(tmp_path):
    records = Records(tmp_path)
    records.append({"step": 1, "loss": math.nan, "grad_norm": math.inf})
    assert records.path.read_text() == '{"step": 1, "loss": null, "grad_norm": null}\n'


def test_steps_that_will_be_taken_again_are_dropped(tmp_path):
    records = Records(tmp_path)
    for step in (6, 2, 4):
        records.append({"step": step})
    records.drop_after(4)
    assert list(records.read()) == [2, 4]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"score": 0.5, "top1": 0.5, "loss": 1.23456}, "top1 0.5, loss 1.235 (9 examples)"),
        ({"score": 0.25, "top1": 0.5}, "score 0.25, top1 0.5 (9 examples)"),
        ({"score": None, "best/score": 1, "unreadable": 2}, "score nan (9 examples, 2 unreadable)"),
    ],
)
def test_an_evaluation_is_logged_with_each_metric_once(fields, expected):
    record = {"step": 3, "epoch": 1.5, "examples": 9} | fields
    assert describe_metrics(record, "image", class_count=10) == expected


@pytest.mark.parametrize(
    ("class_count", "is_shown"), [(0, True), (2, False), (5, False), (6, True)]
)
def test_top5_is_not_logged_where_it_is_always_1(class_count, is_shown):
    metrics = dict.fromkeys(["score", "top1", "top5", "clip_top5", "stage4/top5"], 1.0)
    line = describe_metrics({"examples": 9} | metrics, "video", class_count)
    assert line.count("top5") == 3 * is_shown
    assert "top1" in line
