"""checkpoint.backup, against an S3 server on loopback."""

import json
import shutil
import signal
import threading
import uuid

import keras
import numpy as np
import pytest
from safetensors.numpy import load_file

from support import s3
from support.relay import Relay
from tests import faults
from tests.configs import TOY
from tests.helpers import (
    assert_same_state,
    column,
    command,
    disk_contents,
    evaluate,
    exit_status,
    process,
    records,
    saved_steps,
    state,
    train,
)
from tftrain import InputError, api, console, status, stores
from tftrain.errors import RunError
from tftrain.rundir import checkpoint, locks
from tftrain.rundir.backup import identity, keeper, remote
from tftrain.rundir.backup.fetched import open_run
from tftrain.rundir.backup.mirror import Mirror
from tftrain.rundir.backup.remote import RemoteRun
from tftrain.rundir.backup.restore import look_at_backup, restore
from tftrain.rundir.records import Records
from tftrain.rundir.run import RunDir
from tftrain.rundir.store import CheckpointStore

KEYS = {
    "optimizer__name": "adamw",
    "optimizer__lr": 0.01,
    "train__steps": 14,
    "checkpoint__keep": 2,
    "checkpoint__milestone_every": 8,
    "eval__every": 2,
    "eval__metric": "logit_sum",
}


class Bucket:
    """Reads and writes a folder of the server through boto3."""

    def __init__(self, server, url):
        self._client = server.client()
        self._prefix = f"{url.removeprefix('s3://bucket/')}/"

    def contents(self):
        listed = self._client.list_objects_v2(Bucket="bucket", Prefix=self._prefix)
        keys = [entry["Key"] for entry in listed.get("Contents", ())]
        return {key.removeprefix(self._prefix): self._read(key) for key in keys}

    def write(self, name, contents):
        self._client.put_object(Bucket="bucket", Key=self._prefix + name, Body=contents)

    def _read(self, key):
        return self._client.get_object(Bucket="bucket", Key=key)["Body"].read()


@pytest.fixture
def bucket(s3_server, url):
    return Bucket(s3_server, url)


@pytest.fixture(scope="module")
def stored(s3_server, tmp_path_factory):
    """An unbroken run, and the URL of its backup. No test may change either."""
    console.show_log()
    url = f"s3://bucket/{uuid.uuid4().hex}"
    with pytest.MonkeyPatch.context() as patch, Relay(s3_server.port) as relay:
        for name, value in s3.Server(relay.port).environment().items():
            patch.setenv(name, value)
        stores.forget_connections()
        return train(tmp_path_factory.mktemp("unbroken"), checkpoint__backup=url, **KEYS), url


def files_of(run):
    """Returns what a backup should hold, but for the log, which goes on after the last copy."""
    by_name = {path.relative_to(run).as_posix(): data for path, data in disk_contents(run).items()}
    return {
        name: data for name, data in by_name.items() if name != "log.txt" and "/." not in f"/{name}"
    }


def assert_is_mirrored(run, bucket):
    in_store = bucket.contents()
    assert in_store.pop("log.txt")
    assert in_store == files_of(run)


def assert_same_run(run, expected):
    assert saved_steps(run) == saved_steps(expected)
    for step in (*saved_steps(run), "best"):
        assert_same_state(state(run, step), state(expected, step))
    assert column(run, "loss") == column(expected, "loss")
    assert records(run, "eval") == records(expected, "eval")


def test_the_backup_has_the_runs_files_and_retention_and_no_secret(stored, s3_server):
    run, url = stored
    assert saved_steps(run) == [8, 12, 14]
    bucket = Bucket(s3_server, url)
    assert_is_mirrored(run, bucket)
    written = b"".join(bucket.contents().values())
    assert s3.SECRET_KEY.encode() not in written and s3.ACCESS_KEY.encode() not in written


def test_five_kills_that_each_lose_the_work_directory(stored, tmp_path, url, bucket):
    run = tmp_path / "run"
    flags = (f"--config={TOY}", "--devices=cpu:1")
    # Each dies while it copies the checkpoint after `step`, just before a file of this name.
    names = ["variables.index", "meta.json", "eval/metrics.jsonl", "0/meta.json", "metrics.jsonl"]
    for step, name in zip((2, 4, 6, 8, 10), names, strict=True):
        kill = faults.kill_during_backup(step, name)
        with process("train", run, *flags, prepare=kill, checkpoint__backup=url, **KEYS) as child:
            assert exit_status(child) == -signal.SIGKILL, child.output.read_text()
        assert step == 2 or f"Resuming from step {step - 2}." in child.output.read_text()
        shutil.rmtree(run)
    train(run, checkpoint__backup=url, **KEYS)
    assert_same_run(run, stored[0])
    assert_is_mirrored(run, bucket)


def test_a_copy_that_is_cut_anywhere_leaves_a_run_to_resume(stored, tmp_path, url, monkeypatch):
    """Follows one copy from step 4 to step 14, and looks at the store after each of its writes."""
    early = train(tmp_path / "early", checkpoint__backup=url, **KEYS | {"train__steps": 4})
    later = shutil.copytree(stored[0], tmp_path / "later")
    shutil.copy(early / "backup.json", later)
    newest_steps = []

    def look():
        backup = open_run(url)
        store = CheckpointStore(backup)
        for step in store.steps():
            store.read(str(step))
        newest = store.steps()[-1]
        newest_steps.append(newest)
        assert column(backup.path, "step")[:newest] == list(range(1, newest + 1))
        assert records(backup.path, "eval")[: newest // 2] == records(later, "eval")[: newest // 2]
        assert newest < 8 or 8 in store.steps()
        held = checkpoint.read(backup.at_hand(backup.best))
        scores = column(backup.path, "logit_sum", "eval")
        assert held.meta["record"]["logit_sum"] >= max(scores)

    for method in ("upload", "remove"):
        write = getattr(RemoteRun, method)
        monkeypatch.setattr(RemoteRun, method, lambda *args, write=write: (write(*args), look()))
    assert Mirror(RunDir(later), RemoteRun(url)).update() == 14
    assert sorted(set(newest_steps)) == [4, 8, 14]


@pytest.mark.usefixtures("no_back_off")
def test_a_restore_that_is_cut_off_is_done_again(stored, tmp_path, relay, monkeypatch):
    unbroken, url = stored
    run = RunDir(tmp_path)
    ahead = look_at_backup(run, url).ahead
    shutil.copy(unbroken / "backup.json", tmp_path)
    download = RemoteRun.download

    def download_until_step_14(remote, name, *rest):
        if name == "checkpoints/00000014/meta.json":
            raise KeyboardInterrupt
        download(remote, name, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RemoteRun, "download", download_until_step_14)
        restore(run, ahead)
    assert saved_steps(tmp_path) == [8, 12]
    relay.is_away = True
    with pytest.raises(RunError, match="Only the store can say"):
        look_at_backup(run, url)
    relay.is_away = False
    monkeypatch.setattr(stores, "PART_BYTES", 1000)
    restore(run, look_at_backup(run, url).ahead)
    assert files_of(tmp_path) == files_of(unbroken)


def test_a_file_that_is_replaced_between_two_parts_is_fetched_anew(
    url, bucket, tmp_path, monkeypatch
):
    bucket.write("log.txt", b"a" * 30)
    read = stores.read_of_version

    def read_and_replace(*arguments):
        part = read(*arguments)
        bucket.write("log.txt", b"b" * 45)
        return part

    monkeypatch.setattr(stores, "read_of_version", read_and_replace)
    monkeypatch.setattr(stores, "PART_BYTES", 10)
    monkeypatch.setattr(remote, "_PARTS_AT_ONCE", 1)
    RemoteRun(url).download("log.txt", 30, tmp_path / "log.txt")
    assert (tmp_path / "log.txt").read_bytes() == b"b" * 45


def test_a_run_does_not_wait_for_a_slow_store(stored, tmp_path, url, bucket, monkeypatch):
    monkeypatch.setattr(keeper, "_SLOW_SECONDS", 0)
    has_ended = threading.Event()
    upload = RemoteRun.upload
    monkeypatch.setattr(RemoteRun, "upload", lambda *args: has_ended.wait(60) and upload(*args))
    overrides = {name.replace("__", "."): value for name, value in KEYS.items()}

    def note_the_end(record):
        if record["step"] == 14:
            has_ended.set()

    api.train(TOY, tmp_path, overrides | {"checkpoint.backup": url}, callbacks=[note_the_end])
    assert (tmp_path / "log.txt").read_text().count("The run does not wait for it") == 1
    assert_same_run(tmp_path, stored[0])
    assert_is_mirrored(tmp_path, bucket)


@pytest.mark.usefixtures("no_back_off")
def test_an_absent_store_is_reported_and_gets_the_run_later(tmp_path, url, bucket, relay, capsys):
    run = tmp_path / "run"
    relay.is_away = True
    with pytest.raises(RunError, match=r"does not answer.*Only the store can say"):
        train(run, checkpoint__backup=url, **KEYS)
    assert not run.exists()

    relay.is_away = False
    train(run, checkpoint__backup=url, **KEYS | {"train__steps": 4})
    before = bucket.contents()
    relay.is_away = True
    train(run, checkpoint__backup=url, **KEYS)
    assert f"The backup at {url} is NOT up to date" in capsys.readouterr().out
    assert bucket.contents() == before

    relay.is_away = False
    train(run, checkpoint__backup=url, **KEYS)
    assert_is_mirrored(run, bucket)


def test_a_backup_that_is_ahead_is_never_taken_back(stored, tmp_path, s3_server, relay):
    unbroken, url = stored
    before = Bucket(s3_server, url).contents()
    behind = shutil.copytree(unbroken, tmp_path / "behind")
    shutil.rmtree(behind / "checkpoints/00000014")
    with pytest.raises(RunError, match=f"{url} has step 14, which {behind} lacks"):
        Mirror(RunDir(behind), RemoteRun(url)).update()
    assert Bucket(s3_server, url).contents() == before


def test_scores_from_elsewhere_are_taken_and_not_overwritten(stored, tmp_path, url, bucket):
    scored = shutil.copytree(stored[0], tmp_path / "scored")
    Mirror(RunDir(scored), RemoteRun(url)).update()
    stale = shutil.copytree(scored, tmp_path / "stale")
    Records(stale / "eval").drop_after(4)
    with pytest.raises(RunError, match="has a score of step 6"):
        Mirror(RunDir(stale), RemoteRun(url)).update()
    train(stale, checkpoint__backup=url, **KEYS)
    assert_same_run(stale, scored)


def test_a_damaged_new_checkpoint_evicts_no_stored_one(stored, tmp_path, url, bucket, capsys):
    run = shutil.copytree(stored[0], tmp_path / "run")
    newest = run / "checkpoints/00000014"
    newest.rename(tmp_path / "newest")
    mirror = Mirror(RunDir(run), RemoteRun(url))
    assert mirror.update() == 12
    (tmp_path / "newest").rename(newest)
    (newest / "variables.data-00000-of-00001").write_bytes(b"cut")
    assert mirror.update() == 12
    assert f"Not backed up: {newest} is damaged" in capsys.readouterr().out


def test_the_order_of_checkpoints_on_a_slow_store(tmp_path, url, monkeypatch):
    """Those that the daemon awaits go with the newest, and a new one goes before the rest."""
    run = train(tmp_path / "run", checkpoint__every=1, checkpoint__keep=0)
    for step in (1, 3, 4):
        Records(run / "eval").append({"step": step})
    identity.give_id(RunDir(run), None)
    (run / "checkpoints/00000006").rename(tmp_path / "next")
    order = []
    upload = RemoteRun.upload

    def upload_while_saving(remote, name, source):
        upload(remote, name, source)
        if name.endswith("/meta.json"):
            order.append(json.loads(source)["step"])
            if order[-1] == 4:
                (tmp_path / "next").rename(run / "checkpoints/00000006")

    monkeypatch.setattr(RemoteRun, "upload", upload_while_saving)
    mirror = Mirror(RunDir(run), RemoteRun(url))
    with locks.watching(run / "eval"):
        assert [mirror.update(), mirror.update()] == [5, 6]
    assert order == [2, 5, 4, 6, 3, 1]


@pytest.mark.usefixtures("no_back_off")
def test_an_upload_that_stalls_is_given_up(url, relay, monkeypatch):
    monkeypatch.setattr(remote, "_UPLOAD_SECONDS", 0.2)
    relay.delay = 15
    with pytest.raises(RunError, match=r"does not answer \(FSTimeoutError"):
        RemoteRun(url).upload("log.txt", b"a")


def test_damage_to_one_copy_does_not_reach_the_other(stored, tmp_path, url, bucket):
    run = shutil.copytree(stored[0], tmp_path / "run")
    Mirror(RunDir(run), RemoteRun(url)).update()
    before = bucket.contents()
    (run / "checkpoints/00000012/variables.index").write_bytes(b"cut")
    shutil.rmtree(run / "checkpoints/00000008")
    bucket.write("checkpoints/00000014/variables.index", b"cut")
    Mirror(RunDir(run), RemoteRun(url)).update()
    assert bucket.contents() == before


def test_the_backup_of_another_run_is_refused(stored, tmp_path, s3_server, relay):
    _, url = stored
    before = Bucket(s3_server, url).contents()
    with pytest.raises(InputError, match=f"{url} holds a different run(.|\n)*seed: 0 -> 1"):
        train(tmp_path / "new", checkpoint__backup=url, seed=1, **KEYS)
    assert not (tmp_path / "new").exists()
    twin = train(tmp_path / "twin", **KEYS | {"train__steps": 2})
    with pytest.raises(InputError, match="is the backup of another run"):
        train(twin, checkpoint__backup=url, **KEYS)
    with pytest.raises(InputError, match="the backup of the run that is forked"):
        train(tmp_path / "fork", f"--resume_from={url}:8", checkpoint__backup=url, **KEYS)
    assert Bucket(s3_server, url).contents() == before


def test_a_folder_with_other_files_and_a_missing_bucket_are_refused(tmp_path, url, bucket):
    bucket.write("photos/1.jpg", b"mine")
    with pytest.raises(InputError, match="not a run's backup and is not empty: it has photos"):
        train(tmp_path, checkpoint__backup=url)
    with pytest.raises(InputError, match="has no bucket absent"):
        train(tmp_path, checkpoint__backup="s3://absent/run")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["../config.json", "train/../../a", "eval-../../a/b", "train//a"])
def test_no_name_in_a_store_leads_out_of_the_work_directory(name):
    assert not remote.is_of_run(name)


def test_the_daemons_scores_reach_the_backup(tmp_path, url, bucket):
    train(tmp_path, checkpoint__backup=url, checkpoint__every=3)
    assert "best/meta.json" not in bucket.contents()
    evaluate(tmp_path, "--watch")
    assert column(tmp_path, "step", "eval") == [3, 6]
    in_store = bucket.contents()
    for name in ("best/meta.json", "eval/metrics.jsonl"):
        assert in_store[name] == (tmp_path / name).read_bytes()


def test_commands_read_a_backup_and_leave_it_alone(stored, tmp_path, s3_server, relay, capsys):
    run, url = stored
    before = Bucket(s3_server, url).contents()

    assert status.main([url]) == 0
    assert f"{url}  finished  14/14" in capsys.readouterr().out
    assert not [line for line in relay.requests if "variables" in line]

    assert api.evaluate(url, checkpoint=12) == records(run, "eval")[5]
    evaluate(url, "--name=again")
    assert f"not stored, because {url} is read-only" in capsys.readouterr().out
    assert command("check", url) == 0
    np.testing.assert_equal(api.load_model(url).get_weights(), api.load_model(run).get_weights())
    for number, source in enumerate((url, run)):
        assert command("export", source, f"--output={tmp_path}/{number}.safetensors") == 0
    exports = [load_file(path) for path in sorted(tmp_path.glob("*.safetensors"))]
    np.testing.assert_equal(*exports)
    with pytest.raises(InputError, match=f"{url} has no checkpoint '2'"):
        api.load_model(url, checkpoint=2)
    with pytest.raises(InputError, match=f"{url}/other holds no run"):
        api.load_model(f"{url}/other")
    assert Bucket(s3_server, url).contents() == before


@pytest.mark.parametrize(("part", "step"), [("", 14), ("/best", "best")])
def test_a_warm_start_from_a_backup(stored, tmp_path, relay, part, step):
    run, url = stored
    train(tmp_path, init__weights=url + part, optimizer__lr=0, train__steps=1)
    name = "model/head/kernel"
    np.testing.assert_array_equal(state(tmp_path)[name], state(run, step)[name])


def test_a_fork_of_a_backup_has_no_backup(stored, tmp_path, relay):
    run, url = stored
    assert command("train", tmp_path, f"--resume_from={url}:8", "--devices=cpu:1") == 0
    assert_same_state(state(tmp_path), state(run))
    assert not json.loads((tmp_path / "config.json").read_text())["config"]["checkpoint"]["backup"]


def test_fit_resumes_and_predicts_from_its_backup(tmp_path, url):
    x = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)

    def fit(name, steps, **keys):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, name="head")])
        model.compile("adam", "mse")
        overrides = {"train.steps": steps, "train.batch_size": 4, **keys}
        api.fit(model, (x, x.sum(1)), workdir=tmp_path / name, overrides=overrides)
        return model

    fit("first", 2, **{"checkpoint.backup": url})
    resumed = fit("second", 4, **{"checkpoint.backup": url})
    assert "Resuming from step 2" in (tmp_path / "second/log.txt").read_text()
    np.testing.assert_equal(resumed.get_weights(), fit("unbroken", 4).get_weights())
    np.testing.assert_equal(api.predict(url, x), api.predict(tmp_path / "second", x))
