"""Which differences from a stored run would alter it."""

import dataclasses

from tftrain.engine.training.changes import Change, find_changes
from tftrain.rundir.run import RunManifest

STORED = RunManifest(
    config={"task": "image", "train": {"steps": 10}, "seed": 0, "log": {"every": 5}},
    classes=["cat", "dog"],
    steps=10,
    splits={"train": {"examples": 40, "digest": "a"}},
)


def changes_with(**fields):
    """The task is asked only about a change of length, which the system tests make."""
    return find_changes(None, STORED, dataclasses.replace(STORED, **fields), step=5)


def test_only_keys_that_are_free_on_resume_are_harmless():
    assert changes_with(config=STORED.config | {"seed": 1, "log": {"every": 2}}) == [
        Change("log.every: 5 -> 2", alters_run=False),
        Change("seed: 0 -> 1", alters_run=True),
    ]


def test_a_key_that_the_stored_run_lacks_is_no_change_at_its_default():
    assert changes_with(config=STORED.config | {"bn": {"frozen": False}}) == []


def test_so_is_a_built_in_key_that_a_users_subclass_has_gained():
    stored = dataclasses.replace(STORED, config=STORED.config | {"task": "mine:Points"})

    def changes_at(tilt):
        newer = dataclasses.replace(stored, config=stored.config | {"data": {"tilt": tilt}})
        return find_changes(None, stored, newer, step=5)

    assert changes_at(0.0) == []
    assert changes_at(0.1) == [Change("data.tilt: None -> 0.1", alters_run=True)]


def test_another_task_is_the_only_change_that_is_named():
    assert changes_with(config=STORED.config | {"task": "points"}, classes=[]) == [
        Change("task: 'image' -> 'points'", alters_run=True)
    ]


def test_the_order_of_the_classes_matters():
    assert changes_with(classes=["dog", "cat"]) == [
        Change("classes: cat, dog -> dog, cat", alters_run=True)
    ]


def test_other_examples_alter_the_run_even_if_they_are_as_many():
    (change,) = changes_with(splits={"train": {"examples": 40, "digest": "b"}})
    assert change.alters_run


def test_turning_evaluation_on_is_no_change_of_data():
    assert changes_with(splits=STORED.splits | {"eval": {"examples": 9, "digest": "c"}}) == []
