"""Reading label files as people save them."""

import pytest

from tests.files import make_files
from tests.layouts import open_layout, paths_and_labels
from tftrain import InputError

CLEAN = "path,label\npics/a b.jpg,cat\npics/é.PNG,sea lion\n"
VARIANTS = {
    "clean": CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "spreadsheet": "\ufeffPATH;Label\r\n\r\npics/a b.jpg;cat\r\n;\r\npics/é.PNG;sea lion",
    "title and other columns": (
        "My images, 2026\n\nClass\tNote\tFile Name\ncat\t\tpics/a b.jpg\nsea lion\tx\tpics/é.PNG\n"
    ),
    "quotes": 'sep=,\n"file", "label"\n"pics/a b.jpg", "cat"\n pics/é.PNG , sea lion ,,\n',
    "title and no header": "Image list\npics/a b.jpg,cat\npics/é.PNG,sea lion\n",
    "other systems' paths": "pics\\A B.JPG\tCAT\n./pics/e\u0301.png\tSea Lion\n",
    "spaces": "pics/a b.jpg 0\npics/é.PNG   1 \n",
    "no folders or suffixes": "image,label\na b,0.0\né,1.0\n",
    "joined end to end": "path,label\npics/a b.jpg,cat\npath,label\npics/é.PNG,sea lion\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_label_file_reads_as_the_clean_one_does(tmp_path, variant):
    listed = ["pics/a b.jpg", "pics/é.PNG"]
    make_files(tmp_path, "train/cat/1.jpg", "train/sea lion/1.jpg", *listed)
    make_files(tmp_path, **{"val.csv": VARIANTS[variant]})
    layout = open_layout("image", tmp_path)
    listing = layout.listing("eval")
    paths = [listing.folder / item.path for item in listing.items]
    assert paths == [tmp_path / name for name in listed]
    assert listing.labels(layout.classes()).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "path,label\na.jpg,x\n\nb.jpg\n",
            "train.csv, line 4: expected a row of the form: path, label",
        ),
        ("a.jpg 0\nb.jpg 1 2\n", "line 2: expected a row"),
        ("path,kind\na.jpg,x\n", "has no label column"),
        ("path,label\n", "has no rows"),
        ("path,label\nz.jpg,x\n", "line 2: 'z.jpg' does not exist"),
        ("path,x,y\na.jpg,1,0\nb.jpg,1,maybe\n", "line 3: expected 1, 0 or -1"),
        (b"path,label\na.jpg,caf\xe9\n", "line 2: this is not UTF-8"),
    ],
)
def test_a_bad_row_gives_the_file_the_line_and_the_form(tmp_path, text, message):
    make_files(tmp_path, "a.jpg", "b.jpg", **{"train.csv": text})
    with pytest.raises(InputError, match=message):
        open_layout("image", tmp_path).listing("train")


def test_a_split_column_divides_one_table(tmp_path):
    text = "video,split,label\na.mp4,Train,x\nb.mp4,val,y\nc.mp4,train,y\n"
    make_files(tmp_path, "clips/a.mp4", "clips/b.mp4", "clips/c.mp4", **{"labels.csv": text})
    layout = open_layout("video", tmp_path)
    assert paths_and_labels(layout, "train") == [("a.mp4", 0), ("c.mp4", 1)]
    assert paths_and_labels(layout, "eval") == [("b.mp4", 1)]


def test_a_missing_file_is_reported_with_its_line_and_stays_listed(tmp_path, capsys):
    lists = {"train.csv": "video,label\na.mp4,x\ngone.mp4,y\n", "val.csv": "a.mp4,x\n"}
    layout = open_layout("video", make_files(tmp_path, "a.mp4", **lists))
    assert paths_and_labels(layout, "train") == [("a.mp4", 0), ("gone.mp4", 1)]
    assert "line 3 (gone.mp4)" in capsys.readouterr().out


def test_labels_that_differ_in_case_are_one_class_unless_they_are_single_letters(tmp_path, capsys):
    text = "a.jpg,Cat\na.jpg,cat\na.jpg,cat\na.jpg,A\na.jpg,a\n"
    layout = open_layout("image", make_files(tmp_path, "a.jpg", **{"train.csv": text}))
    assert layout.classes() == ["A", "a", "cat"]
    assert "'Cat' and 'cat'. They count as one class" in capsys.readouterr().out
