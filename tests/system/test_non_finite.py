"""What a run does about a loss, a gradient or a weight that is not finite."""

import keras
import numpy as np
import pytest

from tests import toy
from tests.helpers import column, saved_steps, state, train, train_worked
from tftrain.errors import RunError


def test_a_nan_names_the_step_the_loss_and_the_files(tmp_path):
    with pytest.raises(RunError, match=r"At step [2-9], loss/class is nan.*point7\.txt") as caught:
        train(tmp_path, devices=2, data__examples=90, data__poisoned=7, checkpoint__every=1)
    assert str(caught.value).count(".txt") == 4  # The one tower at fault.
    assert f"At step {saved_steps(tmp_path)[-1] + 1}," in (tmp_path / "log.txt").read_text()
    assert all(np.isfinite(value).all() for value in state(tmp_path).values())


def test_a_nan_is_reported_at_its_own_step_although_the_host_lags(tmp_path):
    def message(name, **keys):
        with pytest.raises(RunError, match=r"point3\.txt") as caught:
            train(tmp_path / name, data__poisoned=3, data__examples=200, train__steps=50, **keys)
        return str(caught.value)

    assert message("lagging", log__every=50, train__steps_per_call=4) == message("in_step")


def test_a_bounded_number_of_steps_is_skipped_and_the_bound_survives_a_resume(tmp_path):
    keys = {"data__examples": 32, "data__poisoned": 7, "train__max_skipped": 2}
    train(tmp_path, train__steps=4, **keys)
    assert state(tmp_path)["optimizer/updates"] == 2
    assert column(tmp_path, "skipped")[-1] == 2
    with pytest.raises(RunError, match=r"train.max_skipped \(now 2\)"):
        train(tmp_path, train__steps=6, **keys)


def test_a_float16_overflow_is_counted_and_does_not_stop_the_run(tmp_path):
    def layers():
        return [toy.weight(), keras.layers.Dense(1, kernel_initializer="ones")]

    keys = {"train__steps": 2, "train__precision": "float16", "train__loss_scale": 1024}
    train_worked(tmp_path, [0, 100], layers, **keys)  # 100 * 1024 overflows, and 100 * 512 fits.
    assert column(tmp_path, "skipped") == [1, 1]


def test_a_weight_that_overflows_is_never_saved(tmp_path):
    with pytest.raises(RunError, match="model/w/kernel overflowed"):
        train_worked(tmp_path, [1e10, 1e10], optimizer__lr=1e30)
    assert not saved_steps(tmp_path)
