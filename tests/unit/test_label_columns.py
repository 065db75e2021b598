"""Which columns of a label file are taken, and which files its rows name."""

import pytest

from tests.files import make_files
from tftrain import InputError
from tftrain.data.labels import text as text_module
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.multi_label import read_class_columns, read_tag_column
from tftrain.data.labels.tables import read_table

SUFFIXES = ("jpg", "jpeg", "png", "mp4")
FILES = ("a.jpg", "b.jpg", "c.jpg")
PETS = [("a.jpg", "cat"), ("b.jpg", "dog"), ("c.jpg", "cat")]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make_files(tmp_path_factory.mktemp("pets"), *FILES)


def read(root, text, name="val.csv", camera=False, **keys):
    """Returns each example's path from the root and its label, and the table's description."""
    table = read_table(make_files(root, **{name: text}) / name, SUFFIXES, **keys)
    listing = labelled_files(table, root, SUFFIXES, camera=camera)
    paths = [(listing.folder / item.path).relative_to(root).as_posix() for item in listing.items]
    return list(zip(paths, (item.label for item in listing.items), strict=True)), table.describe()


def pets(header, row):
    """Returns a table of `PETS`, whose rows have this form."""
    rows = [
        row.format(n=number, path=path, stem=path[0], label=label)
        for number, (path, label) in enumerate(PETS, start=1)
    ]
    return "\n".join([header, *rows]) + "\n"


@pytest.mark.parametrize(
    ("header", "row", "description"),
    [
        ("id,filename,species", "{n},{path},{label}", "label from species; ignored: id"),
        ("id,breed", "{stem},{label}", "path from id, label from breed"),
        (",Tier,Bild", "{n},{label},{path}", "path from Bild, label from Tier; ignored: column 1"),
        (
            "annotation_id,annotator,choice,id,image,lead_time,seen",
            "{n},1,{label},{n},/data/upload/1/{path},2.{n},2024-01-0{n}",
            "path from image, label from choice; ignored: annotation_id, annotator, id",
        ),
        ("path,label,usage", "{path},{label},train", "ignored: usage"),
        ("path,id", "{path},{label}", "label from id"),
        ("path,label,class", "{path},{label},my {label}", "ignored: class"),
        ("Pets of 2026", "{path}\t{label}\t0\t{n}", "column 3, column 4; skipped as a title"),
        ("", "{label},{path}", "path from column 2, label from column 1"),
        ("", '"{path} {label}"', "label from column 2"),
        ("", "{path} {label},,", "label from column 2"),
        ('"path,label"', '"{path},""{label}"""', "label from label"),
        ("path,note,label", '{path},"blurry\n\n# or dark, maybe",{label}', "ignored: note"),
        ("path,label", '{path},"{label}"  ', "label from label"),
        ("path,label", "{path},\u201c{label}\u201d\u200b\u00a0", "label from label"),
    ],
)
def test_the_one_reading_that_fits_is_taken_and_described(root, header, row, description):
    examples, described = read(root, pets(header, row))
    assert examples == PETS
    assert description in described


@pytest.mark.parametrize(
    "text",
    [
        'path,label\na.jpg,"cat\nb.jpg,dog\nc.jpg,cat\n',
        "path,label\na.jpg,cat\"\nb.jpg,'dog'\nc.jpg,'cat\n",
        "a,cat\nb.jpg,dog\nc.jpg,cat\n",
        "path,label\na.jpg,cat\n\ufeffpath,label\nb.jpg,dog\nc.jpg,cat\n",
        "filename, dog, cat, target\na.jpg, 0, 1, 0\nb.jpg, 1, 0, 0\nc.jpg, 0, 1, 0\n",
    ],
)
def test_an_untidy_file_loses_no_row_and_gains_no_class(root, text):
    assert read(root, text)[0] == PETS


def test_white_space_makes_no_class_and_a_class_may_have_a_columns_name(root):
    examples, _ = read(root, "a,sea\u00a0lion\nb,clip\nc,sea  lion\nb,clip\na,clip\n")
    assert [label for _, label in examples] == ["sea lion", "clip", "sea lion", "clip", "clip"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (pets("image,kind,owner", "{path},{label},x{n}"), r"kind \(cat, dog\), owner .*_column"),
        (pets("image,label,class", "{path},{label},{n}"), r"label \(cat, dog\), class"),
        (pets("image,id,owner", "{path},{label},x{n}"), r"id \(cat, dog\), owner"),
        (pets("", "{path} {n} 1"), "column 2 .* column 3"),
        (pets("", "{stem} {n} 1"), "column 2 .* column 3"),
        (pets("left,right,label", "{path},{path},{label}"), r"data\.path_column"),
        (pets("id,image", "{n},{path}"), "has no label column"),
        (pets("id,actions", "{stem},c1 0.0 0.4;c2 0.2 0.7"), "Several labels per file"),
        (pets("path,label,start,end", "a.jpg,{label},{n},9"), "lines 2 and 3: .* start, end"),
        ("path,label\na.jpg,cat\nb.jpg,cat;dog\n", "several labels in one cell: 'cat;dog'"),
        ("path,x,y\na.jpg,1,0\nb.jpg,1,1\n", "line 3: expected a 1 under exactly one"),
        ('path,label\na.jpg,1\nb.jpg,"1,000"\n', "thousands separator"),
        ("path,label,note\na.jpg,x,\nb.jpg,y, z,\n", "line 3: .* 3 cells and not 4"),
        ('path,label,note\na.jpg,x,"1\n2"\nb.jpg\n', "line 4: expected a row"),
        ('path,label,note\na.jpg,x,"\nb.jpg,y,"\n', "line 2: a quote .* to line 3"),
        ('path,label\na.jpg,"x\ny"\n', "line 2: expected a closing quote"),
        ("path,label\na.jpg," + "x" * 1001, "1,000 characters"),
        pytest.param("a.jpg" + ",0" * 100_000, "at most 100,000 cells", id="wide"),
    ],
)
def test_what_has_two_readings_or_none_is_refused(root, text, message):
    with pytest.raises(InputError, match=message):
        read(root, text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (pets("path,label,start_time,end", "{path},{label},0,{n}"), "in start_time, end are"),
        (pets("path,label,label2", "{path},{label},x"), "further labels in label2"),
        ("a.jpg,cat\na.jpg,dog\n", "gives 1 files several labels"),
        ("a.jpg,cat\nb.jpg,dog\nc.jpg,cat dog\n", "look like several labels"),
        ("photo,kind\n./a,cat\n./b,dog\n", "line 1: 'photo, kind' is taken for a header"),
    ],
)
def test_what_may_change_the_meaning_is_not_dropped_unsaid(root, capsys, text, warning):
    read(root, text)
    assert warning in capsys.readouterr().out


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("left,right,kind,label", {"path_column": "Right", "label_column": "kind"}),
        ("", {"path_column": "2", "label_column": "3"}),
    ],
)
def test_the_keys_name_a_column_by_its_header_or_its_number(root, header, keys):
    text = pets(header, "x.jpg,{path},{label},y")
    assert read(root, text, **keys)[0] == PETS
    with pytest.raises(InputError, match=r"data\.label_column is 5, but .* from 1 to 4"):
        read(root, text, label_column="5")


def test_an_id_is_the_identity_unless_it_may_number_the_rows(root):
    assert read(root, pets("path,id,colour", "{path},{label},x{n}"), camera=True)[0] == PETS
    assert read(root, pets("id,path", "{n},{path}"), camera=True)[0][2] == ("c.jpg", "3")
    with pytest.raises(InputError, match=r"id \(1, 2 and 1 more\), who"):
        read(root, pets("id,path,who", "{n},{path},{label}"), camera=True)


def test_a_number_that_counts_a_folders_frames_is_not_the_label(tmp_path):
    make_files(tmp_path, *(f"raw/{clip}/{frame}.jpg" for clip in "uv" for frame in range(3)))
    examples, description = read(tmp_path, "u 3 0\nv 3 1\n")
    assert examples == [("raw/u", "0"), ("raw/v", "1")]
    assert "frame count from column 2" in description


@pytest.mark.parametrize(
    ("files", "name", "listed", "found"),
    [
        (["train/x.JPEG", "val/1.JPEG"], "val_labels.csv", "1", "val/1.JPEG"),
        (["val/images/1.jpg", "test/images/1.jpg"], "val/a.txt", "1.jpg", "val/images/1.jpg"),
        (["train/1.jpg", "validation/1.jpg"], "val.csv", "1.jpg", "validation/1.jpg"),
        (["x/u/1.jpg", "x/v/1.jpg"], "val.csv", "C:\\old\\v\\1.jpg", "x/v/1.jpg"),
    ],
)
def test_a_listed_file_is_found(tmp_path, files, name, listed, found):
    examples, _ = read(make_files(tmp_path, *files), f"path,label\n{listed},cat\n", name)
    assert examples == [(found, "cat")]


def test_bare_names_may_be_spread_over_folders(tmp_path):
    make_files(tmp_path, *(f"{label}/{path}" for path, label in PETS))
    examples, _ = read(tmp_path, pets("", "{path},{label}"))
    assert examples == [(f"{label}/{path}", label) for path, label in PETS]


def test_a_split_that_lacks_a_file_does_not_get_the_other_splits_files(tmp_path):
    make_files(tmp_path, "val/a.jpg", "val/b.jpg", *(f"train/{name}" for name in FILES))
    examples, _ = read(tmp_path, pets("", "{path},{label}"))
    assert examples == [(f"val/{path}", label) for path, label in PETS]


@pytest.mark.parametrize(
    ("files", "listed", "message"),
    [
        (["1.jpg", "1.png"], ["1"], "line 2: '1' fits several files: 1.jpg, 1.png"),
        (["grey/1.jpg", "colour/1.jpg"], ["1.jpg"], "from several folders"),
        (["x/u/1.jpg", "x/v/1.jpg"], ["/old/1.jpg"], "fits several files"),
        (["x/1.jpg"], ["/u/1.jpg", "/v/1.jpg"], "are different files"),
        (["train/1.jpg"], ["val/1.jpg"], "does not exist"),
    ],
)
def test_a_name_never_resolves_to_the_first_of_several_files(tmp_path, files, listed, message):
    rows = "".join(f"{path},cat\n" for path in listed)
    with pytest.raises(InputError, match=message):
        read(make_files(tmp_path, *files), f"path,label\n{rows}")


def table_of(root, text):
    return read_table(make_files(root, **{"val.csv": text}) / "val.csv", SUFFIXES)


def test_one_hot_columns_give_one_label_unless_several_are_asked_for(root):
    table = table_of(root, "id,filename,dog,cat\n1,a.jpg,0,1\n2,b.jpg,1,0\n")
    assert read_class_columns(table, root, SUFFIXES).labels(["dog", "cat"]).tolist() == [1, 0]
    several = read_class_columns(table, root, SUFFIXES, multi_label=True)
    assert several.labels(["dog", "cat"]).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "rows", ["1,a.jpg,\"['x', 'y z']\"\n2,b.jpg,[]\n", "1,a.jpg,x;\n2,b.jpg,\n3,a.jpg,y z\n"]
)
def test_tags_may_be_a_printed_list_or_have_a_row_each(root, rows):
    table = table_of(root, f"id,image,tags\n{rows}")
    assert "label" not in table.columns
    listing = read_tag_column(table, table.columns["labels"], root, SUFFIXES)
    assert listing.labels(["x", "y z"]).tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    ("limit", "message"), [("_MAX_LINES", "lines, the limit"), ("_MAX_LINE_CHARACTERS", "at most")]
)
def test_a_file_beyond_a_limit_is_refused(root, monkeypatch, limit, message):
    monkeypatch.setattr(text_module, limit, 2)
    with pytest.raises(InputError, match=message):
        read(root, pets("", "{path},{label}"))
