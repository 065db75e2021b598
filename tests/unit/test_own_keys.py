"""The keys of a user's task: those that it declares, and those that nothing reads."""

import itertools
import sys

import pytest

import tftrain
from tftrain import InputError
from tftrain.config import flatten, resolve, resolve_stored
from tftrain.config.task_spec import keys_of
from tftrain.config.unread import warn_of_unread_keys
from tftrain.tasks import make_task

MODULE = """
import tftrain

class Mine(tftrain.Task):
    open_split = build_model = losses = predict = None

    def score(self, predictions, split):
        return {}
"""
KEYS = """
    config_keys = [
        tftrain.Key("model.hidden", 32, "The width.", minimum=1, maximum=64),
        tftrain.Key("model.kind", "wide", choices=["wide", "deep"]),
        tftrain.Key("data.cuts", [1, 0.5]),
        tftrain.Key("data.offset", None, kind=float, free_on_resume=True),
    ]
"""

_module_numbers = itertools.count()


@pytest.fixture
def write_task(tmp_path, monkeypatch):
    """Returns a function that adds lines to the class, and gives the value of the key `task`."""
    monkeypatch.setattr(tftrain.runtime, "import_libraries", lambda tuned_layers: None)
    name = f"own_keys_{next(_module_numbers)}"

    def write(lines=""):
        (tmp_path / f"{name}.py").write_text(MODULE + lines)
        monkeypatch.syspath_prepend(tmp_path)
        return f"{name}:Mine"

    write.task = f"{name}:Mine"
    yield write
    sys.modules.pop(name, None)


def test_declared_keys_get_their_defaults_and_types(write_task):
    task = write_task(KEYS)
    assert tftrain.default_config(task).model.hidden == 32
    config = resolve({"task": task}, {"data.cuts": "2,3", "data.offset": "-1"})
    assert repr((config.data.cuts, config.data.offset)) == "((2.0, 3.0), -1.0)"
    assert keys_of(task)["data.offset"].free_on_resume


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("model.hidden", "0", "at least 1"),
        ("model.hidden", "65", "at most 64"),
        ("model.hidden", "1.5", "a whole number"),
        ("model.kind", "deeper", "one of wide, deep"),
        ("model.hiden", "3", r"Did you mean model\.hidden"),
    ],
)
def test_a_wrong_value_is_refused(write_task, name, text, message):
    with pytest.raises(InputError, match=message):
        resolve({"task": write_task(KEYS)}, {name: text})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('Key("a", 1)', "must be a list of tftrain.Key"),
        ('[Key("a b", 1)]', "is no name for a key"),
        ('[Key("a", None)]', "give its type"),
        ('[Key("a", 1, kind=dict)]', "must be bool, int, float or str"),
        ('[Key("a", 1, minimum=2)]', "at least 2"),
        ('[Key("a", 1), Key("a.b", 1)]', "both a key and the section"),
    ],
)
def test_a_wrong_declaration_is_refused_by_its_class(write_task, keys, message):
    task = write_task(f"    from tftrain import Key\n    config_keys = {keys}")
    with pytest.raises(InputError, match=message) as caught:
        tftrain.default_config(task)
    assert "Mine.config_keys" in str(caught.value)


def test_a_config_that_is_older_than_its_module_gets_the_keys_with_the_task(write_task):
    config = resolve(flatten(tftrain.default_config(write_task.task)))
    write_task(KEYS)
    assert make_task(config).config.model.hidden == 32


def test_a_stored_run_imports_its_module_only_for_an_override_of_its_keys(write_task):
    stored = {"task": write_task(KEYS), "model.hidden": 8}
    module = stored["task"].partition(":")[0]
    assert resolve_stored(stored, {"eval.batch_size": "2"}).model.hidden == 8
    assert module not in sys.modules
    with pytest.raises(InputError, match="at most 64"):
        resolve_stored(stored, {"model.hidden": "65"})


def warnings_of(task, capsys):
    warn_of_unread_keys(task)
    return "".join(capsys.readouterr())


def test_an_unread_key_is_reported_with_the_one_that_was_meant(write_task, capsys):
    task = make_task(resolve({"task": write_task(), "model.widht": 1, "model.width": 2}))
    assert task.config.model.width == 2
    (warning,) = warnings_of(task, capsys).splitlines()
    assert "model.widht seems to have no effect" in warning
    assert "Did you mean model.width?" in warning


@pytest.mark.parametrize(
    "expression",
    [
        "self.config.model.cut",
        'self.config["model.cut"]',
        "dict(**self.config.model)",
        "self.config.to_dict()",
    ],
)
def test_a_key_that_is_only_read_later_is_not_reported(write_task, capsys, expression):
    lines = f"    def draw(self, predictions, split):\n        return {expression}"
    task = make_task(resolve({"task": write_task(lines), "model.cut": 1}))
    assert not warnings_of(task, capsys)


def test_to_set_a_key_in_the_recipe_is_not_to_read_it(write_task, capsys):
    lines = "def get_config(config):\n    config.model.cut = config.model.cut + 1"
    task = make_task(resolve({"task": write_task(lines), "model.cut": 1}))
    assert "model.cut seems to have no effect" in warnings_of(task, capsys)
