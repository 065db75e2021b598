"""Runs that learn nothing are told so."""

from tests.helpers import train
from tests.towers import tiny_data

SMALL = {
    "data__crop": 8,
    "model__width": 2,
    "train__steps": 150,
    "train__batch_size": 8,
    "train__tower_size": 8,
    "eval__every": 0,
    "log__every": 10,
}


def log_of(workdir, task, **keys):
    run = train(workdir, recipe=f"{task}/small", data__root=tiny_data(task), **SMALL | keys)
    return (run / "log.txt").read_text()


def test_a_loss_that_stays_at_chance_gets_a_warning(tmp_path):
    assert "at chance" in log_of(tmp_path / "stuck", "image", optimizer__lr=1e-7)
    assert "at chance" not in log_of(tmp_path / "sound", "image")


def test_embeddings_that_collapse_get_a_warning(tmp_path):
    shrinking = {"train__losses": "triplet", "optimizer__weight_decay": 100}
    assert "have collapsed" in log_of(tmp_path / "collapsed", "reid", **shrinking)
    assert "have collapsed" not in log_of(tmp_path / "sound", "reid")
