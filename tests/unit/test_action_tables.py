"""Tables of actions, from their rows to clips with boxes."""

import numpy as np
import pandas as pd
import pytest

from tests.action_data import example_names, frame_numbers, load_all, open_split, write_data_set
from tests.files import make_files
from tftrain import InputError
from tftrain.tasks.action.table import read_actions
from tftrain.tasks.action.videos import VideoFinder

HEADER = "video,label,first_frame,last_frame,x1,y1,x2,y2\n"


def identities(split):
    return [split.identity(index) for index in range(len(split))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("-a,run,0,50,8,10,32,30", "past the end"),
        ("-a,run,0,9,40,10,32,30", "x1 <= x2"),
        ("-a,run,0,9,0.1,0.2,0.5,0.9", "not in fractions"),
        ("-a,run,9,0,8,10,32,30", "in order"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    write_data_set(tmp_path, f"{HEADER}-a,run,0,9,8,10,32,30\n{row}\n")
    with pytest.raises(InputError, match=rf"\.csv, line 3: .*{message}"):
        open_split(tmp_path)


@pytest.mark.parametrize(
    ("box", "lefts", "rights"),
    [("enclosing", [10, 10, 10], [22, 22, 22]), ("end", [11, 13, 14], [19, 21, 22])],
)
def test_an_action_belongs_to_the_clips_that_it_half_fills(tmp_path, box, lefts, rights):
    rows = [f"-a.mp4,run,{frame},{frame},10,{frame + 8},30\n" for frame in range(10, 15)]
    write_data_set(tmp_path, "Video,Class,Frame,x1,y1,x2,y2\n" + "".join(rows))
    examples = load_all(open_split(tmp_path, data__box=box))
    assert [frame_numbers(example)[0] for example in examples] == [8, 10, 12]
    pixels = np.array([example["boxes"][0] for example in examples]) * (80, 40, 80, 40)
    np.testing.assert_allclose(pixels.T, [lefts, [10] * 3, rights, [30] * 3], atol=1e-4)


def test_a_table_that_counts_from_1_gives_the_same_clips_with_data_first_frame(tmp_path):
    from_0 = write_data_set(tmp_path / "0", f"{HEADER}-a,run,46,49,8,10,32,30\n")
    from_1 = write_data_set(tmp_path / "1", f"{HEADER}-a,run,47,50,8,10,32,30\n")
    for split in (open_split(from_0), open_split(from_1, data__first_frame=1)):
        clips = [frame_numbers(example) for example in load_all(split)]
        assert clips == [[44, 45, 46, 47], [46, 47, 48, 49]]
    assert example_names(open_split(from_1, data__first_frame=1)) == ["-a at 45", "-a at 47"]


def test_one_table_may_hold_both_splits(tmp_path):
    table = (
        "video,label,first,last,x,y,width,height,split\n"
        "a,run,0,1,8,10,32,20,train\n"
        "b,sit,0,1,20,10,40,20,Test\n"
    )
    write_data_set(tmp_path, videos="ab", **{"actions.csv": table})
    assert example_names(open_split(tmp_path, "train")) == ["a at 0"]
    evaluation = open_split(tmp_path, "eval")
    assert example_names(evaluation) == ["b at 0"]
    assert evaluation.clip_of(0).labels == [[1]]
    assert evaluation.clip_of(0).boxes.tolist() == [[0.25, 0.25, 0.75, 0.75]]


@pytest.mark.parametrize("name", ["other.parquet", "other.pkl"])
def test_a_dataframe_with_a_box_for_each_frame_equals_the_csv(tmp_path, name):
    write_data_set(tmp_path, f"{HEADER}-a,run,0,3,8,10,35,30\n")
    boxes = [[8 + frame, 10, 32 + frame, 30] for frame in range(4)]
    row = {"video": "-a", "class": "run", "start": 0, "end": 3, "boxes": boxes}
    save = pd.DataFrame.to_pickle if name.endswith(".pkl") else pd.DataFrame.to_parquet
    save(pd.DataFrame([row]), tmp_path / name)
    split = open_split(tmp_path, data__eval=name, data__trust_pickle=True)
    assert len(split) == 2
    assert identities(split) == identities(open_split(tmp_path))


def test_a_pickle_is_refused_unless_it_is_trusted(tmp_path):
    pd.DataFrame().to_pickle(tmp_path / "train.pkl")
    with pytest.raises(InputError, match=r"data\.trust_pickle"):
        open_split(tmp_path)


def table_of(tmp_path, text, **keys):
    (tmp_path / "table.csv").write_text(text)
    return read_actions(tmp_path / "table.csv", trust_pickle=False, **keys)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}a,run,0,9,10,5,4,20,24\n", "line 2: expected 8 cells and not 9"),
        (f'{HEADER}a,run,"1,000","2,000",1,2,3,4\n', "1,000 may be 1000 or 1"),
        (f"{HEADER}a,run,1.000,2.000,1,2,3,4\n", "thousands separator"),
        (f'{HEADER}a,run,0,9,1,2,"1,024",4\n', "1,024 may be 1024 or 1.024"),
        (f"{HEADER}a,run,0,9,1,#N/A,3,4\n", "a number for y1"),
        (f"{HEADER}a,run,0,1e300,1,2,3,4\n", "frame numbers up to"),
        (f"{HEADER}a,run,0,9,1,2,3,4\na,run;sit,0,9,1,2,3,4\n", "several labels in one cell"),
        (f"action,{HEADER}x,a,run,0,9,1,2,3,4\ny,a,run,0,9,1,2,3,4\n", "label and action"),
    ],
)
def test_a_table_with_two_readings_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table_of(tmp_path, text)


def test_three_decimals_are_read_where_other_numbers_show_them_to_be_decimals(tmp_path):
    (action,) = table_of(tmp_path, f"{HEADER}a,run,0.000,9.000,1.024,2,30.125,4\n").actions
    assert (action.last, action.boxes.tolist()) == (9, [[1.024, 2, 30.125, 4]])


def test_the_keys_name_columns_and_an_id_that_numbers_the_rows_is_no_track(tmp_path):
    text = "id,take,verb,frame,x,y,w,h\n1,a,run,0,1,2,3,4\n2,a,run,1,1,2,3,4\n"
    (action,), description = table_of(tmp_path, text, path_column="take", label_column="3")
    assert (action.video, action.label, action.length) == ("a", "run", 2)
    assert description == (
        "video from take, label from verb, frames from frame, boxes from x, y, w, h; ignored: id"
    )


def test_an_empty_cell_neither_hides_a_split_column_nor_makes_a_second_label(tmp_path):
    starts = ["train,indoor", "val,indoor", ","]
    rows = "".join(f"{start},a,run,0,9,1,2,3,4\n" for start in starts)
    actions, _ = table_of(tmp_path, f"part,category,{HEADER}{rows}")
    assert [action.split for action in actions] == ["train", "val", ""]


@pytest.mark.parametrize(
    ("name", "training", "keys"),
    [
        ("actions.csv", "", {}),
        ("train_val.csv", "train", {}),
        ("all.csv", "train", {"data__train": "all.csv", "data__eval": "all.csv"}),
    ],
)
def test_rows_that_are_marked_for_evaluation_are_never_trained_on(tmp_path, name, training, keys):
    table = f"split,{HEADER}{training},a,run,0,1,8,10,32,20\nval,b,sit,0,1,8,10,32,20\n"
    write_data_set(tmp_path, videos="ab", **{name: table})
    split = open_split(tmp_path, "train", **keys)
    assert example_names(split) == ["a at 0"]
    assert "actions of other splits: 1 val" in split.describe()
    assert example_names(open_split(tmp_path, "eval", **keys)) == ["b at 0"]


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (["actions.csv"], {}, "no action whose split is train, only 1 trn, 1 val"),
        (["actions.csv"], {"data__layout": "tables"}, "Did you mean table"),
        (["actions.csv"], {"data__layout": "ava", "data__label_column": "2"}, "columns are fixed"),
        (["train_a.csv", "train_b.csv"], {}, r"Name one with data\.train"),
    ],
)
def test_a_split_or_layout_that_is_in_doubt_is_refused(tmp_path, names, keys, message):
    table = f"split,{HEADER}trn,a,run,0,1,8,10,32,20\nval,b,sit,0,1,8,10,32,20\n"
    make_files(tmp_path, **dict.fromkeys(names, table))
    with pytest.raises(InputError, match=message):
        open_split(tmp_path, "train", **keys)


def test_a_video_is_found_by_the_end_of_its_path_and_never_by_a_guess(tmp_path):
    names = ["hall/1.mp4", "lobby/1.mp4", "hall/2.mp4", "3.avi", "3.mp4"]
    videos = VideoFinder(make_files(tmp_path, *(f"videos/{name}" for name in names)))
    for name in names:
        assert videos.require(name, "here") == tmp_path / "videos" / name
    for name in ("1", "nowhere/1.mp4", "3"):
        with pytest.raises(InputError, match="fits several files"):
            videos.require(name, "here")
    with pytest.raises(InputError, match="is nowhere below"):
        videos.require("lobby/2.mp4", "here")
    with pytest.raises(InputError, match="are different files"):
        videos.require("yard/2.mp4", "here")
    assert VideoFinder(tmp_path / "videos/lobby/1.mp4").present(names) == {"lobby/1.mp4"}


def test_check_counts_the_boxes_that_reach_the_model(tmp_path, capsys):
    boxes = ["8,10,32,30", "90,10,99,30", "95,10,99,30"]  # The frames are 80 pixels wide.
    write_data_set(tmp_path, HEADER + "".join(f"-a,run,0,1,{box}\n" for box in boxes))
    split = open_split(tmp_path)
    split.inspect(0)
    (line,) = split._summary_for_check()
    assert line.startswith("1 of 3 boxes reach the model")
    assert "Only 1 of the 3 boxes" in capsys.readouterr().out
