"""Tables of actions, from their rows to clips with boxes."""

import numpy as np
import pandas as pd
import pytest

from tests.action_data import example_names, frame_numbers, load_all, open_split, write_data_set
from tftrain import InputError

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
