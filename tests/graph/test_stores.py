"""Data in an S3 server on loopback. It must be read as the same files on a disk are."""

import sys
import threading

import numpy as np
import pytest
from boto3.s3.transfer import TransferConfig

from support import s3
from support.shards import FORMATS, records_of, write_split
from tests.configs import make_config
from tests.loading import make_towers
from tftrain import InputError, stores
from tftrain.data import spill
from tftrain.errors import OutageError
from tftrain.rundir.examples import summarize
from tftrain.tasks import make_task
from tftrain.tasks.action.synthetic import write_actors
from tftrain.tasks.image.synthetic import write_shapes
from tftrain.tasks.lidar.synthetic import write_streets
from tftrain.tasks.points.synthetic import write_solids
from tftrain.tasks.reid.synthetic import write_identities
from tftrain.tasks.video.synthetic import write_moving_shapes

WRITERS = {
    "action": lambda root: write_actors(root, multi_label=False, counts=(3, 2)),
    "image": lambda root: write_shapes(root, counts=(2, 1)),
    "lidar": lambda root: write_streets(root, counts=(2, 1)),
    "points": lambda root: write_solids(root, counts=(1, 1)),
    "reid": lambda root: write_identities(root, counts=(2, 2)),
    "video": lambda root: write_moving_shapes(root, counts=(1, 1)),
}


def open_split(task, root, split="train", **keys):
    return make_task(make_config(f"{task}/small", data__root=root, **keys)).open_split(split)


def examples_of(split):
    return [split.load(index, np.random.default_rng(index)) for index in range(len(split))]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_shapes(root, counts=(8, 1))
    return root


@pytest.fixture
def sharded(shapes, tmp_path, s3_server, url):
    write_split(tmp_path, "train", "tfrecord", records_of(shapes / "train"))
    write_split(tmp_path, "val", "tfrecord", records_of(shapes / "val"))
    return s3_server.upload(tmp_path, url)


@pytest.mark.parametrize("task", WRITERS)
def test_every_task_reads_loose_files_from_a_url(task, tmp_path, s3_server, url):
    WRITERS[task](tmp_path)
    s3_server.upload(tmp_path, url)
    for name in ("train", "eval"):
        local, remote = (open_split(task, root, name) for root in (tmp_path, url))
        assert summarize(remote) == summarize(local)
        np.testing.assert_equal(examples_of(remote), examples_of(local))


def test_a_label_file_and_awkward_names_in_a_store(shapes, tmp_path, s3_server, url):
    names = ["a b.png", "é+%20.png", "[x]*#.png", "q=1&r.png"]
    for name, source in zip(names, sorted(shapes.glob("val/*/*.png")), strict=True):
        (tmp_path / name).write_bytes(source.read_bytes())
    rows = "".join(f"{name},class{number % 2}\r\n" for number, name in enumerate(names))
    for split in ("train", "val"):
        (tmp_path / f"{split}.csv").write_text(f"file,label\r\n{rows}", encoding="utf-8-sig")
    s3_server.upload(tmp_path, url)
    local, remote = (open_split("image", root) for root in (tmp_path, url))
    assert len(remote) == 4
    np.testing.assert_equal(examples_of(remote), examples_of(local))


@pytest.mark.parametrize("kind", FORMATS)
def test_videos_in_shards_are_the_videos_of_files(kind, tmp_path, s3_server, url):
    write_moving_shapes(tmp_path / "loose", counts=(1, 1))
    for split in ("train", "val"):
        write_split(tmp_path / kind, split, kind, records_of(tmp_path / "loose" / split, "video"))
    expected = examples_of(open_split("video", tmp_path / "loose"))
    for root in (tmp_path / kind, s3_server.upload(tmp_path / kind, url)):
        for cache_gb in (0, 1, 1):
            split = open_split("video", root, data__cache_gb=cache_gb)
            np.testing.assert_equal(examples_of(split), expected)


def test_identities_in_shards_keep_their_cameras(tmp_path):
    write_identities(tmp_path / "loose", counts=(2, 2))
    for split, folder in {"train": "train", "query": "query", "gallery": "test"}.items():
        records = []
        for path in sorted((tmp_path / "loose" / f"image_{folder}").iterdir()):
            identity, camera, *_ = path.stem.split("_")
            records.append({"image": path.read_bytes(), "label": identity, "camera": camera})
        write_split(tmp_path / "shards", split, "parquet", records)
    scores = []
    for root in ("loose", "shards"):
        task = make_task(make_config("reid/small", data__root=tmp_path / root))
        split = task.open_split("eval")
        pixels = np.array([example["views"].ravel() for example in examples_of(split)], np.float32)
        scores.append(task.score({"embedding": pixels, "index": np.arange(len(split))}, split))
    assert scores[0] == scores[1]


def test_a_shard_that_does_not_fit_on_the_disk_is_read_by_ranges(sharded, relay, monkeypatch):
    monkeypatch.setenv(spill.VARIABLE, "0.00001")
    split = open_split("image", sharded)
    relay.requests.clear()
    relay.served_bytes = 0
    split.load(5, np.random.default_rng(0))
    assert len(relay.requests) == 1
    assert relay.served_bytes < 5000  # One of 16 images of about 3 kB.


def test_a_shard_that_is_replaced_is_an_outage(shapes, tmp_path, s3_server, url, monkeypatch):
    """The first version is uploaded in parts, for which S3 has versions of another form."""
    records = records_of(shapes / "train")
    (path,) = write_split(tmp_path, "train", "tar", records, count=1)
    client = s3_server.client()
    key = f"{url.removeprefix('s3://bucket/')}/{path.name}"
    client.upload_file(path, "bucket", key, Config=TransferConfig(multipart_threshold=1))
    monkeypatch.setenv(spill.VARIABLE, "0.00001")  # So that no copy stands in for it.
    split = open_split("image", url)
    write_split(tmp_path, "train", "tar", records[::-1], count=1)
    s3_server.upload(tmp_path, url)
    with pytest.raises(OutageError, match=f"{path.name} has changed"):
        split.load(0, np.random.default_rng(0))


@pytest.mark.parametrize("kind", FORMATS)
def test_records_that_are_on_the_disk_are_not_fetched_ahead(
    kind, shapes, tmp_path, s3_server, url, relay, monkeypatch
):
    monkeypatch.setenv("TFTRAIN_CACHE", str(tmp_path / ".cache"))
    write_split(tmp_path, "train", kind, records_of(shapes / "train"))
    split = open_split("image", s3_server.upload(tmp_path, url))
    listing = split.listing
    for entry in spill.folder().glob("[!.]*"):
        entry.unlink()
    last = len(split) - 1
    assert listing.to_fetch([1, last]) == [1, last]
    listing.file(0).read_bytes()
    assert listing.to_fetch([1, last]) == [last]
    relay.requests.clear()
    listing.file(1).read_bytes()
    assert not relay.requests


def test_cached_indexes_need_no_download(sharded, relay):
    open_split("image", sharded)
    relay.requests.clear()
    open_split("image", sharded)
    assert relay.requests and not [line for line in relay.requests if ".tfrecord" in line]


@pytest.mark.parametrize("is_sharded", [False, True])
def test_one_loader_has_several_requests_in_flight(
    shapes, sharded, s3_server, monkeypatch, is_sharded
):
    monkeypatch.setenv(spill.VARIABLE, "0.00001")
    split = open_split("image", sharded if is_sharded else s3_server.upload(shapes, f"{sharded}-2"))
    all_have_asked = threading.Barrier(8, timeout=20)
    request = stores.request

    def request_together(*arguments):
        all_have_asked.wait()
        return request(*arguments)

    monkeypatch.setattr(stores, "request", request_together)
    make_towers(split, towers=1, size=8)(0, 0)
    assert not all_have_asked.broken


def test_a_request_is_tried_again_ever_more_slowly(sharded, relay, monkeypatch):
    pauses = []

    def pause(seconds):
        pauses.append(seconds)
        relay.is_away = len(pauses) < 3

    monkeypatch.setattr(stores, "time", type("Clock", (), {"sleep": pause}))
    relay.is_away = True
    assert len(stores.read(f"{sharded}/train-00000-of-00002.tfrecord", 0, 8)) == 8
    assert len(pauses) == 3 and pauses[0] < pauses[1] < pauses[2]


@pytest.mark.usefixtures("no_back_off")
def test_an_absent_store_is_an_outage_and_no_bad_example(shapes, s3_server, url, relay):
    split = open_split("image", s3_server.upload(shapes, url))
    relay.is_away = True
    with pytest.raises(OutageError, match="does not answer"):
        split.load(0, np.random.default_rng(0))


def test_a_missing_bucket_and_a_missing_folder_are_told_apart(url):
    with pytest.raises(InputError, match="the store has no bucket absent"):
        open_split("image", "s3://absent/data")
    with pytest.raises(InputError, match=f"data.root is {url}, which does not exist"):
        open_split("image", url)


def test_a_missing_extra_is_named(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InputError, match=r'pip install "\.\[s3\]"'):
        open_split("image", url)


@pytest.mark.parametrize("key", ["data__root", "checkpoint__backup", "init__weights"])
@pytest.mark.parametrize(
    "text", [f"s3://{s3.ACCESS_KEY}:{s3.SECRET_KEY}@bucket/a", f"s3://bucket/a?key={s3.SECRET_KEY}"]
)
def test_a_url_with_credentials_is_refused_and_not_repeated(key, text):
    with pytest.raises(InputError, match="seems to hold credentials") as refusal:
        make_config("image/small", **{key: text})
    assert s3.SECRET_KEY not in str(refusal.value)


@pytest.mark.usefixtures("no_back_off")
@pytest.mark.parametrize("scheme", ["", "http://"])
def test_a_password_in_the_endpoint_is_not_repeated(url, relay, monkeypatch, scheme):
    relay.is_away = True
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"{scheme}me:hunter2@127.0.0.1:{relay.port}")
    with pytest.raises(OutageError) as failure:
        stores.read(f"{url}/a")
    assert "hunter2" not in str(failure.value)


def test_keys_name_paths_in_the_store_unless_they_start_as_local_ones(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"data__root": "s3://bucket/a", "data__train": "part-*", "data__eval": "./val-*"}
    data = make_config("image/small", **keys).data
    assert (data.train, data.eval) == ("part-*", f"{tmp_path}/val-*")
