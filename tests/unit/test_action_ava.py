"""AVA's files, from their rows to clips with boxes."""

import numpy as np
import pytest
from PIL import Image

from tests.action_data import (
    example_names,
    frame_numbers,
    load_all,
    numbered_frames,
    open_split,
    write_data_set,
)
from tests.configs import make_config
from tftrain import InputError
from tftrain.tasks.action import ava
from tftrain.tasks.action.inputs import clips_to_classify
from tftrain.tasks.action.label_map import read_label_map

RED_SQUARE = "0.1,0.25,0.4,0.75"


def rows_at(*seconds, video="-a"):
    return "".join(f"{video},{second:04d},{RED_SQUARE},1,0\n" for second in seconds)


def test_the_published_files_parse(real_data):
    folder = real_data / "ava"
    full, scored = (read_label_map(path) for path in sorted(folder.glob("*.pbtxt")))
    assert (len(full), len(scored)) == (80, 60)
    assert scored.items() <= full.items()
    assert len(ava.read_timestamps(folder / "ava_val_excluded_timestamps_v2.2.csv")) == 37
    assert ava.read_rows(folder / "ava_v1.0_head.csv")[0] == ava.Row(
        line=2,
        key=ava.FrameKey("053oq2xB3oU", 904),
        box=(0.061, 0.168, 0.774, 0.877),
        action_id=11,
        score=1,
    )


def test_a_label_map_may_have_comments_gaps_and_any_character_in_a_name(tmp_path):
    (tmp_path / "map.pbtxt").write_text(
        '# item { name: "unused" id: 1 }\n'
        'label {\n  name: "sing (e.g., #1 {live})"  # A remark.\n  label_id: 7\n  type: PERSON\n}\n'
        "item { id: 2, name: 'take one\\'s hat' }\n"
    )
    names = read_label_map(tmp_path / "map.pbtxt")
    assert list(names.items()) == [(2, "take one's hat"), (7, "sing (e.g., #1 {live})")]


@pytest.mark.parametrize(
    "fields", ['name: "b" id: 1', 'name: "a" id: 2', 'name: "b"', "id: 2", "name: walk id: 2"]
)
def test_a_label_maps_item_needs_a_name_and_an_id_of_its_own(tmp_path, fields):
    (tmp_path / "map.pbtxt").write_text(f'item {{ name: "a" id: 1 }}\n\nitem {{ {fields} }}\n')
    with pytest.raises(InputError, match=r"map\.pbtxt, line 3: expected item"):
        read_label_map(tmp_path / "map.pbtxt")


def test_a_header_may_order_the_columns_and_a_key_frame_may_be_empty(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "score,label,x1,x2,y1,y2,note,timestamp,video\n0.5,3,0.1,0.2,0.3,0.4,fine,902,a\n"
        ",,,,,,nobody,903,a\n"
    )
    assert ava.read_rows(tmp_path / "rows.csv", scored=True) == [
        ava.Row(2, ava.FrameKey("a", 902), box=(0.1, 0.3, 0.2, 0.4), action_id=3, score=0.5),
        ava.Row(3, ava.FrameKey("a", 903), box=(), action_id=ava.NO_ACTION, score=0),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("-a,2,0.5,0,0.4,1,1,0", "x1 <= x2"),
        ("-a,2,10,5,30,20,1,0", "not in pixels"),
        ("-a,2,0,0,1,1,0,0", "ids from 1"),
        ("-a,2,0,0,1,1,2,0", "no action id 2"),
        ("-a,60,0,0,1,1,1,0", "second 60 is outside"),
        ('-a,"1,002",0,0,1,1,1,0', "thousands separator"),
        ("b,2,0,0,1,1,1,0", "'b' is nowhere"),
        ("-a,2,0,0,1", "expected video, second"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    label_map = 'item { name: "a" id: 1 }\nitem { name: "b" id: 3 }\n'
    write_data_set(tmp_path, f"{rows_at(1)}{row}\n", **{"map.pbtxt": label_map})
    with pytest.raises(InputError, match=rf"val\.csv, line 2: .*{message}"):
        open_split(tmp_path)


def test_rows_with_the_same_box_are_one_person(tmp_path):
    write_data_set(tmp_path, "-a,2,0,0,1,1,1,0\n-a,2,0,0,0.5,1,3,1\n-a,2,0,0,1,1,3,0\n")
    (example,) = load_all(open_split(tmp_path))
    assert example["real"].tolist() == [1, 1, 0, 0]
    assert example["boxes"].tolist() == [[0, 0, 1, 1], [0, 0, 0.5, 1], [0] * 4, [0] * 4]
    assert example["labels"].tolist() == [[1, 1], [0, 1], [0, 0], [0, 0]]


def test_a_box_that_reaches_outside_the_frame_is_clipped_and_counted(tmp_path, capsys):
    write_data_set(tmp_path, "-a,2,0,0,0.5,1.02,1,0\n-a,3,0,0,1,1,1,0\n")
    assert open_split(tmp_path).clip_of(0).boxes.tolist() == [[0, 0, 0.5, 1]]
    assert "1 of 2 boxes reach outside" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("start", "keys"),
    [(0, {}), (900, {}), (2, {"data__start_second": 2})],
    ids=["whole", "cut", "stated"],
)
def test_a_clip_is_centred_on_its_second_counted_from_the_videos_start(tmp_path, start, keys):
    write_data_set(tmp_path, rows_at(start + 7, start + 10))
    middle, end = load_all(open_split(tmp_path, data__stride=2, **keys))
    assert frame_numbers(middle) == [31, 33, 35, 37]
    assert frame_numbers(end) == [45, 47, 49, 49]


def test_a_stated_start_second_is_not_guessed_at(tmp_path):
    write_data_set(tmp_path, rows_at(902))
    with pytest.raises(InputError, match=r"second 902 is outside .* runs from 0 to its end at 10"):
        open_split(tmp_path, data__start_second=0)


def test_the_frame_rate_places_a_second_in_a_folder_of_frames(tmp_path):
    write_data_set(tmp_path, rows_at(1, video="scene"), videos=())
    (tmp_path / "scene").mkdir()
    for number, frame in enumerate(numbered_frames()[:16]):
        Image.fromarray(frame).save(tmp_path / f"scene/{number}.bmp")
    (example,) = load_all(open_split(tmp_path, data__frame_rate=12))
    assert frame_numbers(example) == [10, 11, 12, 13]
    with pytest.raises(InputError, match=r"second 1 is outside .* its end at 0\.8"):
        open_split(tmp_path, data__frame_rate=20)


@pytest.mark.parametrize(("excluded", "seconds_left"), [("", [2, 4]), ("skip.txt", [2, 3])])
def test_data_excluded_replaces_the_usual_list_of_key_frames(tmp_path, excluded, seconds_left):
    lists = {"val_excluded.csv": "\ufeffLeft out\r\n-a,0003\r\n", "skip.txt": "-a,4\n"}
    write_data_set(tmp_path, rows_at(2, 3, 4), **lists)
    for name in ("train", "eval"):
        split = open_split(tmp_path, name, data__excluded=excluded)
        assert example_names(split) == [f"-a at {second}" for second in seconds_left]


def test_without_an_evaluation_file_whole_videos_are_held_out(tmp_path):
    videos = list("abcde")
    rows = "".join(rows_at(1, 2, video=video) for video in videos)
    write_data_set(tmp_path, videos=videos, **{"annotations/ava_train_v2.2.csv": rows})
    training = example_names(open_split(tmp_path, "train"))
    held_out = example_names(open_split(tmp_path, "eval"))
    video = held_out[0].split()[0]
    assert held_out == [f"{video} at 1", f"{video} at 2"]
    assert len(training) == 8
    assert not set(training) & set(held_out)


def test_boxes_follow_their_actor_through_every_augmentation(tmp_path):
    split = open_split(
        write_data_set(tmp_path, rows_at(1)),
        "train",
        data__resize="60,90",
        data__crop="48,72",
        data__scale_jitter=1.5,
        data__color_jitter=0.2,
    )
    lefts = []
    for seed in range(40):
        example = split.load(0, np.random.default_rng(seed))
        if not example["real"][0]:  # The crop has left too little of the actor.
            continue
        rows, columns = np.nonzero(example["clip"][0, ..., 0] > 110)
        red_square = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
        np.testing.assert_allclose(example["boxes"][0] * (72, 48, 72, 48), red_square, atol=2)
        lefts.append(columns.min())
    assert len(lefts) > 20
    assert min(lefts) < 5
    assert max(lefts) > 40


@pytest.mark.parametrize(
    ("header", "ending", "is_filtered"),
    [
        ("", "", False),
        ("", ",3,0", False),
        ("", ",,0", True),
        ("", ",0.3", True),
        ("", ",3,0.3", True),
        ("video,second,x1,y1,x2,y2,score\n", ",0", True),
    ],
)
def test_boxes_to_classify_are_filtered_if_they_end_in_a_score_and_not_in_an_id(
    tmp_path, header, ending, is_filtered
):
    high_ending = ending.replace(",0", ",1")
    rows = f"{header}-a,1,0,0,1,1{ending}\n-a,2,0,0,1,1{high_ending}\n"
    write_data_set(tmp_path, **{"annotations/boxes.csv": rows})
    clips = clips_to_classify(tmp_path / "annotations/boxes.csv", make_config("action/small"))
    assert [clip.key.time for clip in clips] == ([2] if is_filtered else [1, 2])


def test_a_video_with_no_boxes_is_classified_whole_once_a_second(tmp_path):
    write_data_set(tmp_path)
    clips = clips_to_classify(tmp_path / "videos", make_config("action/small"))
    assert [clip.key for clip in clips] == [("-a", second) for second in range(1, 10)]
    assert all(clip.boxes.tolist() == [[0, 0, 1, 1]] for clip in clips)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,start_time,end_time,x1,y1,x2,y2,label\na,1,2,0,0,1,1,1\n", "column end_time"),
        ("video,second,x,y,w,h,label\na,1,0,0,1,1,1\n", "has the column w"),
        ("label,video,second,x1,y1,x2,y2\n1,a,1,0,0,1,1,1\n", "line 2: expected 7 cells"),
    ],
)
def test_a_header_that_gives_the_cells_another_meaning_is_refused(tmp_path, text, message):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        ava.read_rows(tmp_path / "rows.csv")
