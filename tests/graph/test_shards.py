"""Shards that each format's own library wrote: their records, and what can be wrong with them."""

import os
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

from support import shards
from support.shards import FORMATS, write_split
from tests.configs import make_config
from tests.files import make_files
from tests.layouts import open_layout, paths_and_labels
from tftrain import InputError, ShardSplit, UnreadableError
from tftrain.data import spill
from tftrain.data.shards.shard import Shard
from tftrain.errors import OutageError

PACKED = [
    ("tfrecord", {"compression": "GZIP"}),
    ("tar", {"compression": "gz"}),
    ("array_record", {"group_size": 4}),
    ("parquet", {"group_rows": 3}),
]


def make_records(count=10, size=500):
    rng = np.random.default_rng(count)
    return [{"image": rng.bytes(size + number), "label": number % 3} for number in range(count)]


RECORDS = make_records()


class Records(ShardSplit):
    def load(self, index, rng):
        return self.record(index)


def open_records(root, split="train", **keys):
    return Records(make_config("image/small", data__root=root, **keys), split)


def training_listing(root, **keys):
    return open_layout("image", root, **keys).native_split("train")


def images_of(listing):
    return [listing.file(index).read_bytes() for index in range(len(listing.items))]


def flip_a_bit_of(path, contents):
    data = bytearray(path.read_bytes())
    data[data.index(contents[100:150])] ^= 1
    path.write_bytes(data)


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TFTRAIN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.mark.parametrize(("kind", "options"), [*((kind, {}) for kind in FORMATS), *PACKED])
def test_records_are_found_by_their_index(tmp_path, kind, options):
    write_split(tmp_path, "train", kind, RECORDS, count=3, **options)
    listing = training_listing(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        backwards = pool.map(lambda index: listing.file(index).read_bytes(), range(9, -1, -1))
    assert list(backwards)[::-1] == [record["image"] for record in RECORDS]
    assert listing.labels(listing.classes()).tolist() == [record["label"] for record in RECORDS]
    assert listing.items[4].path == f"train-00001-of-00003.{kind}#1"


@pytest.mark.parametrize("kind", ["tfrecord", "array_record", "parquet"])
def test_an_own_split_gets_every_feature(tmp_path, kind):
    records = [{"x": [0.5, number], "ids": [1, -(2**40)], "raw": b"\xff"} for number in (1.0, 2.0)]
    write_split(tmp_path, "validation", kind, records)
    split = open_records(tmp_path, "eval")
    assert [split.record(index) for index in range(len(split))] == records


def test_an_own_split_gets_a_tar_files_bytes_by_suffix(tmp_path):
    write_split(tmp_path, "train", "tar", [{"txt": "a", "seg.png": b"b"}, {"txt": "c"}], count=1)
    split = open_records(tmp_path)
    assert [split.record(0), split.record(1)] == [{"txt": b"a", "seg.png": b"b"}, {"txt": b"c"}]


def test_parquet_has_its_class_names_in_their_own_order(tmp_path):
    names = ["zebra", "ant", "moth", "unused"]
    write_split(tmp_path / "data", "train", "parquet", RECORDS, names=names)
    write_split(tmp_path / "data", "validation", "parquet", RECORDS[1:3], names=names)
    layout = open_layout("image", tmp_path)
    assert layout.classes() == names == open_records(tmp_path).class_names("label")
    assert [label for _, label in paths_and_labels(layout, "eval")] == [1, 2]


def test_a_test_split_without_labels_is_not_scored(tmp_path):
    write_split(tmp_path, "train", "parquet", make_records(30), names="abc")
    write_split(tmp_path, "test", "parquet", [{"image": b"a", "label": -1}] * 2, names="abc")
    layout = open_layout("image", tmp_path)
    trained, scored = ({path for path, _ in paths_and_labels(layout, s)} for s in ("train", "eval"))
    assert len(trained | scored) == 30 and scored and not trained & scored


@pytest.mark.parametrize(
    "name",
    [
        "train.tfrecord-00000-of-00001",
        "train-00000-of-00001",
        "train/part-7.tfrecords",
        "mnist-train.tfrecord-00000-of-00001",
        "mnist/3.0.1/mnist-train.tfrecord-00000-of-00001",
    ],
)
def test_names_as_writers_give_them(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    shards.write_tfrecord(tmp_path / name, RECORDS)
    assert len(training_listing(tmp_path).items) == 10


@pytest.mark.parametrize(
    ("train", "evaluated", "others"),
    [
        ("train", "val", ["trainval", "train_val", "test"]),
        ("trains-train", "trains-validation", []),
        ("valves-train", "valves-validation", []),
        ("trainshard", "valshard", []),
    ],
)
def test_a_split_takes_only_its_own_shards(tmp_path, train, evaluated, others):
    for name in (train, evaluated, *others):
        write_split(tmp_path, name, "tar", RECORDS, count=1)
    layout = open_layout("image", tmp_path)
    for split, name in {"train": train, "eval": evaluated}.items():
        shard_names = {path.partition("#")[0] for path, _ in paths_and_labels(layout, split)}
        assert shard_names == {f"{name}-00000-of-00001.tar"}
    assert all(name in layout.listing("train").describe() for name in others)


def test_the_evaluation_shards_are_found_beside_those_that_a_key_names(tmp_path):
    for folder, split in (("data", "train"), ("data", "validation"), ("extra", "train")):
        write_split(tmp_path / folder, split, "tar", RECORDS)
    layout = open_layout("image", tmp_path, data__train="data/train*")
    assert len(layout.native_split("eval").items) == 10


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("train-03.tar", "train-02.tar"),
        ("train-02.tar.zst", "train-02.tar.zst"),
        ("more/train-02.tar", "train/more/"),
    ],
)
def test_shards_that_seem_to_be_left_out_get_a_warning(tmp_path, name, named, capsys):
    (tmp_path / "train/more").mkdir(parents=True)
    for each in ("train-00.tar", "train-01.tar", name):
        shards.write_tar(tmp_path / "train" / each, RECORDS)
    training_listing(tmp_path)
    assert f"are missing or not read: {named}." in capsys.readouterr().out


def test_a_repositorys_pictures_are_not_silently_its_classes(tmp_path, capsys):
    make_files(tmp_path, "assets/logo.png", "figures/plot.png")
    write_split(tmp_path / "data", "train", "parquet", RECORDS)
    training_listing(tmp_path)
    assert "set data.layout=shards" in capsys.readouterr().out


def test_links_in_a_tar_file(tmp_path):
    def add_record(link_type):
        shards.write_tar(tmp_path / "train.tar", RECORDS)
        with tarfile.open(tmp_path / "train.tar", "a") as archive:
            for suffix in ("jpg", "cls"):
                link = tarfile.TarInfo(f"copy.{suffix}")
                link.type, link.linkname = link_type, f"00000002.{suffix}"
                archive.addfile(link)

    add_record(tarfile.LNKTYPE)
    listing = training_listing(tmp_path)
    assert (images_of(listing)[10], listing.items[10].label) == (RECORDS[2]["image"], "2")
    add_record(tarfile.SYMTYPE)
    with pytest.raises(InputError, match=r"has copy.jpg as a link"):
        training_listing(tmp_path)


def test_joined_tar_files_are_not_taken_for_the_first(tmp_path):
    (path,) = write_split(tmp_path, "train", "tar", RECORDS, count=1)
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(InputError, match="goes on after its end"):
        training_listing(tmp_path)


@pytest.mark.parametrize(
    "names", [("train-0.tar", "train-0.tar.gz"), ("train.tar", "train-0-of-1.tar")]
)
def test_an_older_copy_beside_the_shards_is_refused(tmp_path, names):
    for name in names:
        shards.write_tar(tmp_path / name, RECORDS)
    with pytest.raises(InputError, match="two sets of shards"):
        training_listing(tmp_path)


def test_keys_name_other_features_and_other_shards(tmp_path):
    records = [{"image/encoded": b"ab", "class": "cat"}, {"image/encoded": b"cd", "class": "dog"}]
    write_split(tmp_path, "part", "tfrecord", records)
    with pytest.raises(InputError, match=r"no feature 'image'. It has: class, image/encoded. Set"):
        training_listing(tmp_path)
    keys = {"data__train": "part-*", "data__path_column": "image/encoded"}
    with pytest.raises(InputError, match=r"no feature 'label'.*data.label_column"):
        training_listing(tmp_path, **keys)
    listing = training_listing(tmp_path, data__label_column="class", **keys)
    assert (images_of(listing), listing.classes()) == ([b"ab", b"cd"], ["cat", "dog"])


def test_loose_files_go_before_the_archive_that_they_came_in(tmp_path):
    make_files(tmp_path, "train/cat/1.jpg", "train/dog/2.jpg")
    shards.write_tar(tmp_path / "train.tar", RECORDS)
    assert len(training_listing(tmp_path).items) == 2
    assert len(training_listing(tmp_path, data__layout="shards").items) == 10


@pytest.mark.parametrize("kind", FORMATS)
def test_an_index_is_built_once_for_each_version_of_a_shard(tmp_path, kind, monkeypatch):
    first, _ = write_split(tmp_path, "train", kind, RECORDS)
    training_listing(tmp_path)
    surveyed = []
    survey = Shard._survey
    monkeypatch.setattr(
        Shard, "_survey", lambda shard, *rest: surveyed.append(shard.path) or survey(shard, *rest)
    )
    training_listing(tmp_path)
    assert not surveyed
    shards.WRITERS[kind](first, RECORDS[:2])
    assert len(training_listing(tmp_path).items) == 7
    assert surveyed == [first]


@pytest.mark.parametrize("kind", ["tfrecord", "tar"])
def test_a_shard_of_many_records(tmp_path, kind):
    records = make_records(300, size=1)
    write_split(tmp_path, "train", kind, records, count=1)
    assert images_of(training_listing(tmp_path)) == [record["image"] for record in records]


def test_a_row_group_is_read_once_for_all_its_rows(tmp_path, monkeypatch):
    write_split(tmp_path, "train", "parquet", RECORDS, count=1, group_rows=4)
    listing = training_listing(tmp_path)
    groups = []
    read = pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile,
        "iter_batches",
        lambda file, rows, group, **rest: groups.extend(group) or read(file, rows, group, **rest),
    )
    images_of(listing)
    images_of(listing)
    assert groups == [0, 1, 2]


def test_the_spill_folder_keeps_to_its_budget(tmp_path, monkeypatch):
    monkeypatch.setenv(spill.VARIABLE, "0.0015")
    records = make_records(320, size=5000)
    write_split(tmp_path, "train", "parquet", records, count=1, group_rows=1)
    with pytest.raises(InputError, match=r"TFTRAIN_SPILL_GB.*data.shuffle_block"):
        training_listing(tmp_path)
    listing = training_listing(tmp_path, data__shuffle_block=1)
    assert images_of(listing) == [record["image"] for record in records]
    assert 0 < sum(path.stat().st_size for path in spill.folder().glob("[!.]*")) <= 1_500_000


@pytest.mark.parametrize(("kind", "options"), [*((kind, {}) for kind in FORMATS), *PACKED[:2]])
@pytest.mark.parametrize("share", [0.3, 0.55])
def test_a_cut_off_shard_is_named(tmp_path, kind, options, share):
    _, last = write_split(tmp_path, "train", kind, make_records(size=30_000), **options)
    os.truncate(last, int(share * last.stat().st_size))
    with pytest.raises(InputError, match=f"{last} is cut off or damaged: .* Copy it again"):
        training_listing(tmp_path)


@pytest.mark.parametrize("kind", ["tfrecord", "array_record"])
def test_a_wrong_checksum_is_named_and_costs_one_record(tmp_path, kind, capsys):
    _, last = write_split(tmp_path, "train", kind, RECORDS)
    flip_a_bit_of(last, RECORDS[7]["image"])
    listing = training_listing(tmp_path)
    assert f"count as unreadable: {last}#2." in capsys.readouterr().out
    with pytest.raises(UnreadableError, match=f"{last}#2: it fails its checksum"):
        listing.file(7).read_bytes()
    assert listing.file(8).read_bytes() == RECORDS[8]["image"]


def test_a_wrong_checksum_in_parquet_costs_its_row_group(tmp_path):
    (path,) = write_split(tmp_path, "train", "parquet", RECORDS, count=1, group_rows=5)
    flip_a_bit_of(path, RECORDS[7]["image"])
    listing = training_listing(tmp_path)
    with pytest.raises(UnreadableError, match=f"{path}#7: its row group is damaged"):
        listing.file(7).read_bytes()
    assert listing.file(4).read_bytes() == RECORDS[4]["image"]


@pytest.mark.parametrize(("kind", "position"), [("tfrecord", 0), ("tar", 1024)])
def test_a_shard_whose_records_cannot_be_told_apart_is_refused(tmp_path, kind, position):
    (path,) = write_split(tmp_path, "train", kind, RECORDS, count=1)
    data = bytearray(path.read_bytes())
    data[position] ^= 1
    path.write_bytes(data)
    with pytest.raises(InputError, match=f"{path} is cut off or damaged: .*wrong checksum"):
        training_listing(tmp_path)


def test_a_gap_is_named(tmp_path):
    paths = write_split(tmp_path, "train", "tar", RECORDS, count=8)
    paths[3].unlink()
    with pytest.raises(InputError, match="lacks 1 of its train shards: train-00003-of-00008"):
        training_listing(tmp_path)


@pytest.mark.parametrize(
    ("kind", "count", "message"), [("tar", 3, "two sets of shards"), ("parquet", 2, "formats")]
)
def test_the_same_examples_twice_are_refused(tmp_path, kind, count, message):
    write_split(tmp_path, "train", "tar", RECORDS, count=2)
    write_split(tmp_path, "train", kind, RECORDS, count=count)
    with pytest.raises(InputError, match=message):
        training_listing(tmp_path)


@pytest.mark.parametrize(
    ("label", "message"),
    [({}, "have no label"), ({"label": [1, 2]}, "have a label that is not one number or name")],
)
def test_a_record_without_one_label_is_named(tmp_path, label, message):
    write_split(tmp_path, "train", "tfrecord", [*RECORDS, {"image": b"a"} | label], count=1)
    with pytest.raises(InputError, match=f"1 of 11 records {message}, such as .*#10"):
        training_listing(tmp_path)


def test_zlib_is_refused_with_the_fix(tmp_path):
    write_split(tmp_path, "train", "tfrecord", RECORDS, compression="ZLIB")
    with pytest.raises(InputError, match=r"ZLIB, which is not read. Write it with GZIP"):
        training_listing(tmp_path)


@pytest.mark.parametrize(
    ("kind", "module", "extra"),
    [
        ("parquet", "pyarrow", "parquet"),
        ("array_record", "array_record.python.array_record_module", "array-record"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, kind, module, extra):
    write_split(tmp_path, "train", kind, RECORDS)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
        training_listing(tmp_path)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_shard_that_goes_away_is_an_outage(tmp_path, kind):
    write_split(tmp_path / "data", "train", kind, RECORDS)
    listing = training_listing(tmp_path / "data")
    (tmp_path / "data").rename(tmp_path / "away")
    with pytest.raises(OutageError, match="cannot be opened"):
        listing.file(0).read_bytes()
    (tmp_path / "away").rename(tmp_path / "data")
    assert listing.file(0).read_bytes() == RECORDS[0]["image"]


def test_an_index_that_a_power_cut_has_emptied_is_built_again(tmp_path):
    write_split(tmp_path, "train", "tfrecord", RECORDS)
    training_listing(tmp_path)
    for places in spill.folder().parent.glob("shard-indexes-*/*/places"):
        places.write_bytes(b"")
    assert images_of(training_listing(tmp_path)) == [record["image"] for record in RECORDS]


def test_the_digest_follows_the_records_and_not_the_place(tmp_path):
    write_split(tmp_path / "here", "train", "tar", RECORDS)
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    write_split(tmp_path / "fewer", "train", "tar", RECORDS[:-1])
    here, there, fewer = (open_records(tmp_path / n)._digest() for n in ("here", "there", "fewer"))
    assert here == there != fewer
