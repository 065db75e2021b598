"""AVA's files and tables of actions, from their rows to clips with boxes."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.configs import make_config
from tftrain import InputError, cli, score
from tftrain.data.videos.decode import write_video
from tftrain.metrics.frame_map import Boxes, frame_map
from tftrain.tasks import make_task
from tftrain.tasks.action import ava as ava_files
from tftrain.tasks.action.label_map import read_label_map

HEADER = "video,label,first_frame,last_frame,x1,y1,x2,y2\n"
MAP = "".join(f'item {{\n name: "n{n}"\n id: {n}\n}}\n' for n in (1, 3))


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Ten seconds at 5 frames a second: a red square, and the frame's digits as green and blue."""
    frames = np.zeros((50, 40, 80, 3), np.uint8)
    frames[:, 10:30, 8:32, 0] = 255
    frames[..., 1], frames[..., 2] = 25 * np.array(np.divmod(np.arange(50), 10))[..., None, None]
    write_video(path := tmp_path_factory.mktemp("video") / "-a.mp4", frames, rate=5)
    return path


@pytest.fixture
def opened(tmp_path, video):
    (tmp_path / "videos").mkdir()
    (tmp_path / "videos/-a.mp4").symlink_to(video)

    def open_split(text, name="eval", **keys):
        for split in ("train", "val") if text else ():
            (tmp_path / f"{split}.csv").write_text(text)
        task = make_task(make_config("action/small", data__root=tmp_path, **keys))
        return task, task.open_split(name)

    return open_split


def frame_numbers(example):
    return ((np.median(example["clip"][..., 1:], (1, 2)) / 25).round() @ (10, 1)).tolist()


def test_avas_own_files_parse_and_score(real_data, tmp_path):
    ava = real_data / "ava"
    full, short = (read_label_map(x) for x in sorted(ava.glob("*.pbtxt")))
    assert (len(full), len(short)) == (80, 60) and short.items() <= full.items()
    assert len(ava_files.read_timestamps(ava / "ava_val_excluded_timestamps_v2.2.csv")) == 37
    assert ava_files.read_rows(ava / "ava_v1.0_head.csv")[0] == (
        2,
        ("053oq2xB3oU", 904),
        (0.061, 0.168, 0.774, 0.877),
        11,
        1,
    )
    flags = [f"--truth={ava}/scoring/gt.csv", f"--results={ava}/scoring/pred.csv"]
    for more, name in [
        ([], "ap/3"),
        ([f"--label_map={ava}/scoring/action_list.txt"], "ap/action3"),
    ]:
        score.FLAGS.unparse_flags()
        score.main("ava", cli.parse([*flags, *more, f"--output={tmp_path}/a.json"], score.FLAGS))
        scores = json.loads((tmp_path / "a.json").read_text())
        assert scores["map"] == pytest.approx(0.09385522, abs=1e-8) and name in scores


def test_a_detection_takes_its_best_truth_even_if_that_is_taken():
    boxes = np.array([[0, 0, 1, 1], [0, 0, 1, 0.8]])
    truth = (["a", "a"], boxes, np.array([[1, 0], [1, 0]]))
    found = (["a", "a", "b", "a"], boxes[[0, 0, 1, 1]], np.array([[4.0, 3, 2, 1]] * 2).T)
    assert frame_map(Boxes.from_multi_hot(*truth), Boxes.from_scores(*found)) == pytest.approx(
        (1 + 2 / 4) / 2
    )


@pytest.mark.parametrize("start", [0, 900])
def test_a_clip_is_centred_on_its_second_in_a_whole_or_a_cut_video(opened, start):
    rows = "".join(
        f"-a,{start + second:04d},0.1,0.25,0.4,0.75,{action},0\n"
        for second, action in [(7, 1), (7, 3), (10, 1)]
    )
    task, split = opened(rows, data__stride=2)
    middle, end = (split.load(index, None) for index in range(2))
    assert (frame_numbers(middle), frame_numbers(end)) == ([31, 33, 35, 37], [45, 47, 49, 49])
    assert middle["real"].tolist() == [1, 0, 0, 0] and middle["labels"][0].tolist() == [1, 1]
    assert task.config.data.action_ids == (1, 3) and task.config.data.multi_label


def test_boxes_follow_their_actor_through_every_augmentation(opened):
    keys = {"data__resize": "60,90", "data__crop": "48,72", "data__scale_jitter": 1.5}
    _, split = opened("-a,1,0.1,0.25,0.4,0.75,1,0\n", "train", data__color_jitter=0.2, **keys)
    lefts = []
    for seed in range(40):
        example = split.load(0, np.random.default_rng(seed))
        if example["real"][0]:
            rows, columns = np.nonzero(example["clip"][0, ..., 0] > 110)
            seen = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
            np.testing.assert_allclose(example["boxes"][0] * (72, 48, 72, 48), seen, atol=2)
            lefts.append(seen[0])
    assert len(lefts) > 20 and min(lefts) < 5 and max(lefts) > 40


def test_every_person_of_a_crowd_is_scored_and_written(opened, tmp_path):
    task, split = opened(
        "".join(
            f"-a,2,{n / 11:.3f},0,{(n + 1) / 11:.3f},1,{1 + 2 * (n % 2)},{n}\n" for n in range(11)
        )
    )
    examples = [split.load(index, None) for index in range(len(split))]
    known = {name: np.stack([x[name] for x in examples]) for name in ("boxes", "labels", "real")}
    known |= {"logits": known["labels"] * 2.0 - 1, "index": np.arange(len(split))}
    known["logits"][known["real"] == 0] = 99
    metrics = task.score(known, split)
    assert [metrics[x] for x in ("map", "all_correct", "boxes", "examples")] == [1, 1, 11, 1]
    assert metrics["loss"] == pytest.approx(2 * np.log(1 + np.exp(-1)))
    task.write_predictions(known, split, tmp_path)
    rows = ava_files.read_rows(tmp_path / "results.csv", scored=True)
    assert len(rows) == 22 and {(row.key, row.action) for row in rows} == {
        (("-a", 2), 1),
        (("-a", 2), 3),
    }


def test_a_detectors_boxes_excluded_seconds_and_the_60_class_map(opened, tmp_path, capsys):
    ids = range(21, 81)
    (tmp_path / "m.pbtxt").write_text("".join(f'item {{ name: "n{n}" id: {n} }}\n' for n in ids))
    (tmp_path / "val_excluded.csv").write_text("\ufeffLeft out\r\n-a,0003\r\n")
    (tmp_path / "found.csv").write_text(
        "-a,2,0,0,0.5,1,,0.9\n-a,2,0.5,0,1,1,,0.3\n-a,3,0,0,1,1,,1\n"
    )
    rows = "-a,2,0,0,0.5,1.02,2,0\n-a,2,0,0,0.5,1.02,22,0\n-a,3,0,0,1,1,21,0\n-a,4,0,0,1,1,22,0\n"
    task, split = opened(rows, eval__boxes="found.csv")
    assert "1 of 2 boxes reach outside" in capsys.readouterr().out
    (example,) = (split.load(index, None) for index in range(len(split)))
    known = {name: x[None] for name, x in example.items()} | {"index": np.zeros(1, int)}
    assert task.score(known | {"logits": np.zeros((1, 4, 60))}, split)["map"] == 0.5


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("-a,2,0.5,0,0.4,1,1,0", "x1 <= x2"),
        ("-a,2,10,5,30,20,1,0", "not in pixels"),
        ("-a,2,0,0,1,1,2,0", "no action id 2"),
        ("-a,60,0,0,1,1,1,0", "second 60 is outside"),
        ('-a,"1,002",0,0,1,1,1,0', "thousands separator"),
        ("b,2,0,0,1,1,1,0", "'b' is nowhere"),
        ("-a,2,0,0,1", "expected video, second"),
    ],
)
def test_a_bad_ava_row_is_named(opened, tmp_path, row, message):
    (tmp_path / "m.pbtxt").write_text(MAP)
    with pytest.raises(InputError, match=rf"val\.csv, line 2: .*{message}"):
        opened(f"-a,1,0,0,1,1,1,0\n{row}\n")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("-a,run,0,50,8,10,32,30", "past the end"),
        ("-a,run,0,9,40,10,32,30", "x1 <= x2"),
        ("-a,run,0,9,0.1,0.2,0.5,0.9", "not in fractions"),
        ("-a,run,9,0,8,10,32,30", "in order"),
    ],
)
def test_a_bad_table_row_is_named(opened, row, message):
    with pytest.raises(InputError, match=rf"\.csv, line 3: .*{message}"):
        opened(f"{HEADER}-a,run,0,9,8,10,32,30\n{row}\n")


def test_an_action_belongs_to_the_clips_that_it_half_fills_with_either_box(opened):
    rows = "".join(f"-a.mp4,run,{n},{n},10,{n + 8},30\n" for n in range(10, 15))
    text = "Video,Class,Frame,x1,y1,x2,y2\n" + rows
    for kind, lefts, rights in [
        ("enclosing", [10] * 3, [22] * 3),
        ("end", [11, 13, 14], [19, 21, 22]),
    ]:
        _, split = opened(text, data__box=kind)
        examples = [split.load(index, None) for index in range(len(split))]
        assert [frame_numbers(example)[0] for example in examples] == [8, 10, 12]
        boxes = np.array([example["boxes"][0] for example in examples]) * (80, 40, 80, 40)
        np.testing.assert_allclose(boxes.T, [lefts, [10] * 3, rights, [30] * 3], atol=1e-4)


def test_parquet_and_a_trusted_pickle_equal_the_csv(opened, tmp_path):
    _, expected = opened(f"{HEADER}-a,run,0,3,8,10,35,30\n")
    boxes = [[8 + n, 10, 32 + n, 30] for n in range(4)]
    frame = pd.DataFrame([{"video": "-a", "class": "run", "start": 0, "end": 3, "boxes": boxes}])
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_pickle(tmp_path / "a.pkl")
    with pytest.raises(InputError, match=r"data\.trust_pickle"):
        opened("", data__eval="a.pkl")
    for name in ("a.parquet", "a.pkl"):
        _, split = opened("", data__eval=name, data__trust_pickle=True)
        assert [*map(split.identity, range(len(split)))] == [*map(expected.identity, range(2))]
