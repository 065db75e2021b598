"""Whole runs on shards, from a disk and from an S3 server on loopback."""

import csv
import itertools
import shutil
import signal

import pytest

from support import s3
from support.shards import FORMATS, records_of, write_split
from tests import faults
from tests.helpers import (
    assert_same_state,
    column,
    command,
    disk_contents,
    exit_status,
    process,
    records,
    saved_steps,
    state,
    train,
)
from tftrain import stores
from tftrain.console import host_log
from tftrain.tasks.image.synthetic import write_shapes

RECIPE = "image/small"
KEYS = {
    "data__crop": 16,
    "model__width": 2,
    "train__batch_size": 8,
    "train__tower_size": 8,
    "train__steps": 6,
    "checkpoint__every": 2,
    "log__every": 1,
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The same images in the same order: in loose/, and in a folder for each format."""
    root = tmp_path_factory.mktemp("data")
    write_shapes(root / "loose", counts=(7, 2))
    for kind in FORMATS:
        for split in ("train", "val"):
            write_split(root / kind, split, kind, records_of(root / "loose" / split), count=3)
    return root


@pytest.fixture(scope="module")
def from_files(data, tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), recipe=RECIPE, data__root=data / "loose", **KEYS)


def assert_same_run(run, expected):
    assert_same_state(state(run), state(expected))
    assert column(run, "loss") == column(expected, "loss")
    assert records(run, "eval") == records(expected, "eval")


@pytest.mark.parametrize("kind", FORMATS)
def test_a_run_is_killed_on_a_disk_and_ends_from_the_server(
    kind, data, from_files, tmp_path, s3_server, url
):
    run = tmp_path / "run"
    kill = faults.kill_before_record("train", 5)
    flags = (f"--config={RECIPE}", "--devices=cpu:1")
    with process("train", run, *flags, prepare=kill, data__root=data / kind, **KEYS) as child:
        assert exit_status(child) == -signal.SIGKILL, child.output.read_text()
    assert saved_steps(run)
    s3_server.upload(data / kind, url)
    processes = 2 if kind == "parquet" else 0
    train(run, recipe=RECIPE, data__root=url, data__processes=processes, **KEYS)
    assert_same_run(run, from_files)
    written = b"".join(disk_contents(run).values())
    assert url.encode() in written
    assert s3.SECRET_KEY.encode() not in written and s3.ACCESS_KEY.encode() not in written


def test_a_run_waits_for_a_store_that_goes_away(
    data, from_files, tmp_path, s3_server, url, relay, monkeypatch
):
    monkeypatch.setattr(stores, "_BACK_OFF_SECONDS", ())
    s3_server.upload(data / "loose", url)
    reads = itertools.count()
    read = stores.read
    heard = []

    def read_until_it_goes(*arguments):
        if next(reads) == 20:
            relay.is_away = True
        return read(*arguments)

    def return_once_missed(record):
        if "gone away" in record.getMessage():
            heard.append(record.getMessage())
            relay.is_away = False
        return True

    monkeypatch.setattr(stores, "read", read_until_it_goes)
    monkeypatch.setattr(host_log, "filters", [return_once_missed])
    run = train(tmp_path, recipe=RECIPE, data__root=url, **KEYS)
    assert "does not answer" in heard[0]
    assert_same_run(run, from_files)


def test_predict_names_each_record(data, from_files, tmp_path, s3_server, url):
    shard = "val-00000-of-00003.tar"
    sources = (data / "loose/val", f"{s3_server.upload(data / 'tar', url)}/{shard}")
    tables = []
    for number, source in enumerate(sources):
        output = tmp_path / f"{number}.csv"
        assert command("predict", from_files, f"--input={source}", f"--output={output}") == 0
        tables.append(list(csv.reader(output.read_text().splitlines()))[1:])
    of_files, of_records = tables
    assert {row[0] for row in of_records} == {f"{shard}#0", f"{shard}#1"}
    assert [row[1:] for row in of_records] == [row[1:] for row in of_files[: len(of_records)]]


def test_check_names_a_damaged_record(data, tmp_path, capsys):
    root = shutil.copytree(data / "tfrecord", tmp_path / "data")
    shard = root / "train-00001-of-00003.tfrecord"
    contents = bytearray(shard.read_bytes())
    contents[-100] ^= 1
    shard.write_bytes(contents)
    assert command("check", "", f"--config={RECIPE}", data__root=root, **KEYS) == 0
    output = capsys.readouterr().out
    assert "3 TFRecord shards" in output
    assert f"{shard}#8: it fails its checksum" in output
