"""Today's public interface may add to a release's, but must keep all of it."""

import ast
import json
from pathlib import Path

import pytest

from tests.release import interface

RELEASED = json.loads((Path(__file__).parent / "v1/interface.json").read_text())


def read_signature(signature):
    """Returns the positional arguments' names, and each argument's default as text or None."""
    arguments = ast.parse(f"def function{signature}: pass").body[0].args
    positional = [argument.arg for argument in arguments.args]
    required = [None] * (len(positional) - len(arguments.defaults))
    names = positional + [argument.arg for argument in arguments.kwonlyargs]
    values = required + arguments.defaults + arguments.kw_defaults
    defaults = [ast.unparse(value) if value else None for value in values]
    return positional, dict(zip(names, defaults, strict=True))


def accepts_the_same_calls(old, new):
    old_positional, old_defaults = read_signature(old)
    new_positional, new_defaults = read_signature(new)
    if new_positional[: len(old_positional)] != old_positional:
        return False
    if not old_defaults.keys() <= new_defaults.keys():
        return False
    for name, default in new_defaults.items():
        if name not in old_defaults and default is None:
            return False
        if old_defaults.get(name) not in (None, default):
            return False
    return True


def is_equal(old, new):
    """As JSON, since Python takes 0, 0.0 and False for equal, and a key's type would change."""
    return json.dumps(old) == json.dumps(new)


def loses_none(old, new):
    return set(old) <= set(new)


def gains_none(old, new):
    return set(new) <= set(old)


RULES = {
    "signatures": accepts_the_same_calls,
    "attributes": is_equal,
    "abstract_methods": gains_none,
    "base_classes": loses_none,
    "console_names": loses_none,
    "flag_defaults": is_equal,
    "key_defaults": is_equal,
    "key_choices": loses_none,
    "tool_flags": loses_none,
    "layer_arguments": loses_none,
}


@pytest.mark.parametrize("section", RELEASED)
def test_all_that_was_released_is_still_offered(section):
    today = interface.SECTIONS[section]()
    is_compatible = RULES[section]
    broken = []
    for name, released in RELEASED[section].items():
        if name not in today:
            broken.append(f"{name} is gone")
        elif not is_compatible(released, today[name]):
            broken.append(f"{name} was {released!r}, and is {today[name]!r}")
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(a, b=1, *, c=None)", True),
        ("(a, b=1, d=2, *, c=None, e=3)", True),
        ("(a=0, b=1, c=None)", True),
        ("(a, b=2, *, c=None)", False),
        ("(a, b, *, c=None)", False),
        ("(a, d=2, b=1, *, c=None)", False),
        ("(a, *, b=1, c=None)", False),
        ("(a, /, b=1, *, c=None)", False),
        ("(renamed, b=1, *, c=None)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=None, required)", False),
    ],
)
def test_a_signature_may_only_become_more_lenient(new, is_compatible):
    assert accepts_the_same_calls("(a, b=1, *, c=None)", new) == is_compatible
