"""Data that goes away is waited for and never replaced, while a bad file gets its stand-in."""

import contextlib
import errno
import os
import shutil
import threading

import av
import pytest
from ml_collections import ConfigDict

from tests.configs import make_config
from tftrain import Split, UnreadableError
from tftrain.errors import OutageError, RunError
from tftrain.loading import batches, outages, patience
from tftrain.loading.batches import TowerLoader, load_padded

SIZE = 8
RECIPE = "image/small"


class Unnamed(Split):
    """A number in each file, four files to a folder. Its errors say nothing of the cause."""

    def __init__(self, root):
        self.root = root
        self.before_load = lambda index: None

    def __len__(self):
        return SIZE

    def path(self, index):
        return self.root / str(index // 4) / f"{index}.txt"

    def load(self, index, rng):
        self.before_load(index)
        if not self.path(index).exists():
            raise UnreadableError(f"{index}: no luck")
        return {"number": int(self.path(index).read_text()), "draw": rng.random()}


class Files(Unnamed):
    def file_of(self, index):
        return self.path(index)


class Cached(Files):
    """Has all but its first example in memory, so that they go on loading without their files."""

    def load(self, index, rng):
        return {"number": index, "draw": rng.random()} if index else super().load(index, rng)


@pytest.fixture
def root(tmp_path):
    for index in range(SIZE):
        path = Files(tmp_path / "data").path(index)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(index))
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(batches, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(patience, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(patience, "_POLL_SECONDS", 0.001)
    patience.configure(make_config(RECIPE, data__outage_seconds=0))
    yield
    patience.configure(make_config(RECIPE))


def tower(split):
    return TowerLoader(split, 0, SIZE, SIZE)(0, 0)


def evaluation_batch(split):
    return load_padded(split, 0, SIZE, 0)


def contents(loaded):
    return {name: array.tolist() for name, array in loaded.arrays.items()}, loaded.unreadable


def rename(root):
    root.rename(root.with_name("away"))


def leave_empty(root):
    rename(root)
    root.mkdir()


def leave_a_note(root):
    leave_empty(root)
    (root / "NOT_MOUNTED").touch()


def bring_back(root):
    shutil.rmtree(root, ignore_errors=True)
    root.with_name("away").rename(root)


def during_the_wait(action):
    """Calls `action` in the third round of waiting."""
    rounds = []

    def should_stop():
        rounds.append(None)
        if len(rounds) == 3:
            action()
        return False

    return patience.own_loads_until(should_stop)


@pytest.mark.parametrize("load", [tower, evaluation_batch])
@pytest.mark.parametrize("kind", [Unnamed, Files, Cached])
@pytest.mark.parametrize("take_away", [rename, leave_empty, leave_a_note])
def test_an_outage_is_announced_once_and_waited_out(
    root, load, kind, take_away, capsys, monkeypatch
):
    monkeypatch.setattr(patience, "_POLL_SECONDS", 60)
    split = kind(root)
    expected = contents(load(split))
    patience.configure(make_config(RECIPE))
    take_away(root)
    with during_the_wait(lambda: bring_back(root)):
        assert contents(load(split)) == expected
    assert capsys.readouterr().out.count("The data has gone away") == 1


@pytest.mark.parametrize("load", [tower, evaluation_batch])
def test_a_lasting_outage_names_the_folder_and_the_key_even_at_the_first_load(root, load):
    rename(root)
    with pytest.raises(RunError, match=rf"data.outage_seconds \(0\): the folder {root} is missing"):
        load(Files(root))


def test_one_folder_of_the_data_can_go_away(root):
    split = Files(root)
    load_padded(split, 0, size=1, number=0)
    shutil.rmtree(root / "1")
    with pytest.raises(OutageError, match="data/1 is missing"):
        tower(split)


def test_the_target_of_links_can_go_away(root, tmp_path):
    split = Cached(tmp_path / "links")
    for index in range(SIZE):
        split.path(index).parent.mkdir(parents=True, exist_ok=True)
        split.path(index).symlink_to(Files(root).path(index))
    tower(split)
    rename(root)
    with pytest.raises(OutageError, match="data is missing"):
        tower(split)


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE])
def test_an_error_of_the_storage_is_an_outage_even_if_the_reader_hides_it(root, number):
    def fail(index):
        try:
            if index == 2:
                raise OSError(number, os.strerror(number))
        except OSError:
            raise UnreadableError("cut off or damaged") from None

    split = Unnamed(root)
    split.before_load = fail
    with pytest.raises(OutageError, match=os.strerror(number)):
        tower(split)


def test_ffmpegs_own_eio_is_a_bad_file(root):
    def fail(index):
        if index == 2:
            av.error.err_check(-errno.EIO)

    split = Files(root)
    split.before_load = fail
    assert list(tower(split).unreadable) == [2]


def test_a_folder_that_is_away_for_each_try_and_back_for_each_look(root, monkeypatch):
    class Flickering(Files):
        def load(self, index, rng):
            if index != 2:
                return super().load(index, rng)
            rename(root)
            try:
                return super().load(index, rng)
            finally:
                bring_back(root)

    monkeypatch.setattr(batches, "_RETRY_SECONDS", 0.02)  # Longer than a tick of the files' clock.
    with pytest.raises(OutageError, match="is being moved"):
        tower(Flickering(root))


def test_a_file_that_was_missing_and_is_back_is_no_bad_file(root):
    error = FileNotFoundError(errno.ENOENT, "No such file", str(root / "0/0.txt"))
    assert "a moment ago" in outages.find_outage(Unnamed(root), 0, error)


@pytest.mark.parametrize("kind", [Unnamed, Files])
def test_a_file_that_goes_missing_is_replaced_or_left_out(root, kind):
    split = kind(root)
    tower(split)
    split.path(2).unlink()
    assert tower(split).replaced == 1
    assert evaluation_batch(split).unreadable == {2: "2: no luck"}


def test_a_listed_folder_that_was_never_there_holds_missing_files(root):
    shutil.rmtree(root / "0")
    assert list(evaluation_batch(Files(root)).unreadable) == [0, 1, 2, 3]


def test_a_bug_in_a_split_is_raised_as_itself(root):
    split = Files(root)
    tower(split)
    split.before_load = lambda index: 1 / 0
    with pytest.raises(ZeroDivisionError):
        tower(split)


def test_a_stop_request_ends_the_wait_for_data(root):
    patience.configure(make_config(RECIPE))
    rename(root)
    with patience.all_loads_until(lambda: True), pytest.raises(patience.StoppedError):
        tower(Files(root))


@contextlib.contextmanager
def stalling(root, config, workers=1):
    """Yields a split whose example 2 waits for an event. Only from then on does `config` hold."""
    release = threading.Event()

    def stall(index):
        if index == 2:
            patience.configure(config, workers)
            release.wait(60)

    split = Files(root)
    split.before_load = stall
    try:
        yield split, release
    finally:
        release.set()


def test_a_stalled_file_is_named_once_and_waited_for(root, capsys):
    printed = []

    def release_once_named():
        printed.append(capsys.readouterr().out)
        if "2.txt" in "".join(printed[:-3]):
            release.set()

    config = make_config(RECIPE, data__stall_seconds=0.01)
    with stalling(root, config) as (split, release), patience.own_loads_until(release_once_named):
        assert not tower(split).unreadable
    assert "".join(printed).count("0/2.txt has taken more than data.stall_seconds") == 1


def test_a_stall_ends_a_run_of_several_workers(root):
    config = ConfigDict(make_config(RECIPE, data__stall_seconds=0.01).to_dict())
    config.cluster.timeout_seconds = 0.01  # Less than the key allows.
    with (
        stalling(root, config, workers=2) as (split, _),
        pytest.raises(RunError, match=r"2.txt has kept the other workers waiting"),
    ):
        tower(split)
