"""The reid task from end to end, with all four of its losses at once."""

import functools
import shutil

import numpy as np
import pandas
import pytest

from tests.helpers import assert_same_state, column, command, records, state, train
from tftrain import InputError, api
from tftrain.tasks.reid.synthetic import write_identities

LOSSES = ("pair", "proxy_nca", "softmax", "triplet")
INITIAL_PROXIES = np.random.default_rng(0).normal(size=(60, 128))


@pytest.fixture(scope="module")
def run_on(tmp_path_factory):
    """Returns the run on a number of replicas, which is trained once."""
    folder = tmp_path_factory.mktemp("reid")
    np.save(folder / "proxies.npy", INITIAL_PROXIES)
    write_identities(folder / "data")

    @functools.cache
    def run(replicas):
        return train(
            folder / str(replicas),
            devices=replicas,
            recipe="reid/small",
            data__root=folder / "data",
            data__turns=1,
            data__erase=0.2,
            model__width=8,
            model__proxies=folder / "proxies.npy",
            train__losses="",
            train__steps=40,
            train__batch_size=32,
            train__tower_size=16,
            bn__momentum=0.5,
            log__every=10,
        )

    return run


def test_it_learns_to_find_identities_that_it_never_saw(run_on):
    (record,) = records(run_on(1), "eval")
    assert record["queries"] == 60
    assert record["map"] > 0.15  # Chance is 0.03.


def test_each_loss_falls_and_together_they_make_the_total(run_on):
    losses = np.array([column(run_on(1), f"loss/{name}") for name in LOSSES], float)
    assert losses.shape == (4, 4)
    assert np.isfinite(losses).all()
    np.testing.assert_array_less(losses[:, -1], losses[:, 0])
    np.testing.assert_allclose(losses.sum(axis=0), column(run_on(1), "loss"), rtol=1e-5)


def test_the_proxies_start_from_their_file(run_on):
    proxies = state(run_on(1))["model/proxy_nca/proxies"]
    np.testing.assert_allclose(proxies, INITIAL_PROXIES, atol=0.2)


def test_two_replicas_learn_the_same_as_one(run_on):
    assert_same_state(state(run_on(1)), state(run_on(2)))


def test_a_searchs_first_matches_give_evaluations_rank1(run_on, tmp_path):
    queries = run_on(1).parent / "data/image_query"
    gallery = queries.parent / "image_test"
    output = tmp_path / "matches.csv"
    flags = [f"--input={queries}", f"--gallery={gallery}", "--top=3", f"--output={output}"]
    assert not command("predict", run_on(1), *flags, f"--picture={tmp_path}/matches.png")
    matches = pandas.read_csv(output)
    assert matches["rank"].tolist() == [1, 2, 3] * 60
    first = matches[matches["rank"] == 1]
    rank1 = np.mean(first["query"].str[:4] == first["match"].str[:4])
    assert 0 < rank1 == api.evaluate(run_on(1), {"eval.same_camera": True})["rank1"] < 1

    embeddings = {}
    for folder in (queries, gallery):
        api.predict(run_on(1), folder, output=tmp_path / "embeddings.npz")
        arrays = np.load(tmp_path / "embeddings.npz")
        embeddings |= zip(arrays["name"], arrays["embedding"], strict=True)
    cosines = [embeddings[row.query] @ embeddings[row.match] for row in matches.itertuples()]
    np.testing.assert_allclose(matches["distance"], 1 - np.array(cosines), atol=1e-5)


def test_a_querys_copy_is_no_match(run_on, tmp_path):
    queries = run_on(1).parent / "data/image_query"
    copies = shutil.copytree(queries, tmp_path / "copies")
    matches = api.predict(run_on(1), queries, gallery=copies, top=100)
    assert len(matches["match"]) == 60 * 59
    assert (matches["query"] != matches["match"]).all()


def test_a_gallery_with_no_images_is_refused(run_on, tmp_path):
    (tmp_path / "notes.txt").write_text("")
    with pytest.raises(InputError, match=f"gallery has no images: {tmp_path}"):
        api.predict(run_on(1), tmp_path, gallery=tmp_path)


def test_a_report_is_refused_before_the_work(run_on, tmp_path):
    with pytest.raises(InputError, match="for the tasks video, image, points and action"):
        api.evaluate(run_on(1), report=tmp_path)
