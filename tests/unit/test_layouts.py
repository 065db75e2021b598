"""Finding splits, and reading label files as people save them."""

import gzip
import struct
import tarfile

import numpy as np
import pytest

from tests.configs import make_config
from tests.files import make_files as make
from tftrain import InputError
from tftrain.data.labels.tables import read_table
from tftrain.tasks import make_task
from tftrain.tasks.image.layouts import ImageLayout
from tftrain.tasks.reid.layouts import ReidLayout
from tftrain.tasks.video import layouts as video_layouts
from tftrain.tasks.video.layouts import VideoLayout


def layout(kind, root, **keys):
    return kind(
        root, make_config(f"{kind.__name__.removesuffix('Layout').lower()}/small", **keys).data
    )


def pairs(found, split="train"):
    listing = found.listing(split)
    return [
        (item.path, label)
        for item, label in zip(listing.items, listing.labels(found.classes()).tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\npics/a b.jpg,cat\npics/é.PNG,sea lion\n",
        "\ufeffPATH;Label\r\n\r\npics/a b.jpg;cat\r\n;\r\npics/é.PNG;sea lion",
        "My images, 2026\n\nClass\tNote\tFile Name\ncat\t\tpics/a b.jpg\nsea lion\tx\tpics/é.PNG\n",
        'sep=,\n"file", "label"\n"pics/a b.jpg", "cat"\n pics/é.PNG , sea lion ,,\n',
        "Image list\npics/a b.jpg,cat\npics/é.PNG,sea lion\n",
        "pics\\A B.JPG\tCAT\n./pics/e\u0301.png\tSea Lion\n",
        "pics/a b.jpg 0\npics/é.PNG   1 \n",
        "image,label\na b,0.0\né,1.0\n",
        "path,label\npics/a b.jpg,cat\npics/é.PNG,sea lion\n".encode("utf-16"),
    ],
)
def test_a_label_file_reads_as_the_clean_one_does(tmp_path, text):
    names = ["train/cat/1.jpg", "train/sea lion/1.jpg", "pics/a b.jpg", "pics/é.PNG"]
    found = layout(ImageLayout, make(tmp_path, *names, **{"val.csv": text}))
    listing = found.listing("eval")
    assert [listing.folder / item.path for item in listing.items] == [
        tmp_path / x for x in names[2:]
    ]
    assert listing.labels(found.classes()).tolist() == [0, 1]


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
    with pytest.raises(InputError, match=message):
        layout(ImageLayout, make(tmp_path, "a.jpg", "b.jpg", **{"train.csv": text})).listing(
            "train"
        )


def test_class_folders_leave_out_clutter(tmp_path):
    clutter = ["Train/.DS_Store", "Train/10/Thumbs.db", "Train/10/._a.jpg", "Train/__MACOSX/a.jpg"]
    make(tmp_path, "Train/10/a b.JPG", "Train/9/deep/é.png", "test/10/c.jpeg", *clutter)
    found = layout(ImageLayout, tmp_path)
    assert pairs(found) == [("10/a b.JPG", 1), ("9/deep/é.png", 0)]
    assert pairs(found, "eval") == [("10/c.jpeg", 1)]
    with pytest.raises(InputError, match="classes that the training split lacks: 11"):
        pairs(layout(ImageLayout, make(tmp_path, "test/11/a.jpg")), "eval")


def test_data_with_no_split_gets_a_seeded_stratified_one(tmp_path, capsys):
    make(
        tmp_path,
        *(f"{name}/{n}.mp4" for name, count in (("a", 20), ("b", 5)) for n in range(count)),
    )
    make(tmp_path, **{"labels.txt": "a\nb\n"})
    train, held = (pairs(layout(VideoLayout, tmp_path), split) for split in ("train", "eval"))
    assert [label for _, label in held] == [0] * 4 + [1]
    assert len(set(train) | set(held)) == 25 == len(train) + len(held)
    assert "5 of the 25 examples" in capsys.readouterr().out
    assert pairs(layout(VideoLayout, tmp_path, seed=5), "eval") == held
    assert pairs(layout(VideoLayout, tmp_path, data__split_seed=5), "eval") != held


def test_one_table_with_a_split_column_and_a_missing_file(tmp_path, capsys):
    text = "video,split,label\na.mp4,Train,x\nb.mp4,val,y\ngone.mp4,train,y\n"
    found = layout(
        VideoLayout, make(tmp_path, "clips/a.mp4", "clips/b.mp4", **{"labels.csv": text})
    )
    assert (pairs(found), pairs(found, "eval")) == ([("a.mp4", 0), ("gone.mp4", 1)], [("b.mp4", 1)])
    assert "line 4 (gone.mp4)" in capsys.readouterr().out


def test_folders_of_frames_are_clips(tmp_path):
    make(tmp_path, "train/a/one/1.jpg", "train/b/two/frames.db", "train/b/cover.jpg", "val/a/x.avi")
    assert pairs(layout(VideoLayout, tmp_path)) == [("a/one", 0), ("b/two", 1)]


def test_ucf101_hmdb51_and_kinetics_as_downloaded(tmp_path, capsys):
    lists = {
        "classInd.txt": "1 Run\r\n2 Jump\r\n",
        "trainlist02.txt": "Jump/j.avi 2\r\n",
        "testlist02.txt": "Run/r.avi\r\n",
    }
    make(tmp_path / "ucf/ucfTrainTestlist", **lists)
    ucf = layout(
        VideoLayout, make(tmp_path / "ucf", "UCF-101/Jump/j.avi", "UCF-101/Run/r.avi"), data__fold=2
    )
    assert (pairs(ucf), pairs(ucf, "eval")) == (
        [("UCF-101/Jump/j.avi", 1)],
        [("UCF-101/Run/r.avi", 0)],
    )

    lists = {
        "s/eat_test_split1.txt": "e [1].avi 1 \nunused.avi 0 \n",
        "s/hit_test_split1.txt": "h.avi 2 \n",
    }
    hmdb = layout(
        VideoLayout, make(tmp_path / "hmdb", "org/eat/e [1].avi", "org/hit/h.avi", **lists)
    )
    assert (pairs(hmdb), pairs(hmdb, "eval")) == (
        [("org/eat/e [1].avi", 0)],
        [("org/hit/h.avi", 1)],
    )

    header = "label,youtube_id,time_start,time_end,split\n"
    lists = {"kinetics-400_train.csv": header + '"a, b",-x,0,10,train\nc,gone,5,15,train\n'}
    lists["kinetics-400_val.csv"] = header + "c,y,7,17,val\n"
    clips = ["train/a, b/-x_000000_000010.mp4", "val/y_000007_000017.mkv"]
    kinetics = layout(VideoLayout, make(tmp_path / "k", *clips, **lists))
    assert (pairs(kinetics), pairs(kinetics, "eval")) == ([(clips[0], 0)], [(clips[1], 1)])
    assert "1 of the 2 clips" in capsys.readouterr().out


def test_the_published_lists_parse_to_their_counts(real_data, tmp_path):
    with tarfile.open(real_data / "lists.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    for fold, counts in enumerate([(9537, 3783), (9586, 3734), (9624, 3696)], 1):
        for split, ucf, hmdb in zip(("train", "eval"), counts, (3570, 1530), strict=True):
            items, classes = video_layouts.read_ucf101(
                tmp_path / "lists/ucf101/ucfTrainTestlist", split, fold
            )
            assert (len(items), len(classes)) == (ucf, 101)
            items, classes = video_layouts.read_hmdb51(tmp_path / "lists/hmdb51", split, fold)
            assert (len(items), len(classes)) == (hmdb, 51)
    items = list(
        video_layouts.read_kinetics(
            read_table(tmp_path / "lists/kinetics/kinetics-400_val.csv")
        ).items
    )
    assert (len(items), len({item.label for item in items})) == (19906, 400)
    assert items[0].path == "abseiling/0wR5jVB-WPk_000417_000427.mp4"


def test_voc_ignores_difficult_cases(tmp_path):
    texts = {
        "cat_train.txt": "01  1\n02 -1\n",
        "dog_train.txt": "01  0\n02  1\n",
        "cat_val.txt": "03 1",
    }
    make(tmp_path / "VOCdevkit/VOC2012/ImageSets/Main", **texts)
    assert pairs(layout(ImageLayout, tmp_path)) == [
        ("JPEGImages/01.jpg", [1, -1]),
        ("JPEGImages/02.jpg", [0, 1]),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "path,labels\na.jpg,x;y\nb.jpg,\n",
        "file;tags\na.jpg;y x\nb.jpg\n",
        "path,x,y\na.jpg,1,1.0\nb.jpg,0,FALSE\n",
    ],
)
def test_tables_of_several_labels(tmp_path, text):
    make(tmp_path, "a.jpg", "b.jpg", **{"train.csv": text, "val.csv": text})
    assert pairs(layout(ImageLayout, tmp_path)) == [("a.jpg", [1, 1]), ("b.jpg", [0, 0])]


def test_idx_files(tmp_path):
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    images, labels = (
        struct.pack(">4I", 0x803, 2, 3, 4) + pixels.tobytes(),
        struct.pack(">2I2B", 0x801, 2, 7, 3),
    )
    files = {
        "train-images-idx3-ubyte.gz": gzip.compress(images),
        "train-labels-idx1-ubyte.gz": gzip.compress(labels),
    }
    found = layout(
        ImageLayout,
        make(
            tmp_path,
            **files,
            **{"t10k-images.idx3-ubyte": images[:-1], "t10k-labels.idx1-ubyte": labels},
        ),
    )
    np.testing.assert_array_equal(found.native_split("train").pixels, pixels)
    assert found.native_split("train").labels(found.classes()).tolist() == [1, 0]
    with pytest.raises(InputError, match=r"t10k-images.idx3-ubyte is cut off"):
        found.listing("eval")


def test_market_1501_drops_junk_and_keeps_distractors(tmp_path):
    gallery = [
        f"bounding_box_test/{name}"
        for name in ("-1_c1s1_1.jpg", "0000_c2s1_1.jpg", "0007_c3s2_1.jpg", "Thumbs.db")
    ]
    make(
        tmp_path / "Market-1501-v15",
        "bounding_box_train/0002_c1s1_1.jpg",
        "query/0007_c1s1_1.jpg",
        *gallery,
    )
    found = layout(ReidLayout, tmp_path)
    assert [(x.label, x.camera) for x in found.listing("eval").items] == [("0", "2"), ("7", "3")]
    assert [(x.label, x.camera) for x in found.queries().items] == [("7", "1")]


def test_a_missing_or_empty_data_folder_is_named(tmp_path):
    for root, message in ((tmp_path / "gone", "does not exist"), (tmp_path, "is empty")):
        for task in ("video", "image", "reid"):
            with pytest.raises(InputError, match=message):
                make_task(make_config(f"{task}/small", data__root=root)).open_split("train")
