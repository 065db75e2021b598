"""The keys that a user's subclass of a built-in task has given another meaning.

The first release typed a subclass's keys by their values alone. So a program may use the name of a
built-in key for something else, such as a `model.width` of 0.5, and it must go on running.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ml_collections import ConfigDict

from tftrain import tasks
from tftrain.config.key import Key, users_key
from tftrain.console import log
from tftrain.errors import InputError

Rule = Callable[[ConfigDict], None]


def without_redefined(
    keys: Mapping[str, Key], task_class: type, values: Mapping[str, Any], texts: Mapping[str, str]
) -> dict[str, Key]:
    """Returns the inherited keys, with a plain key in place of each that the user has redefined.

    Args:
        keys: the built-in task's keys that the class does not declare anew.
        task_class: the subclass.
        values: those of the recipe, or of the stored run.
        texts: the overrides. A wrong one is refused, unless it is for the class's own network.
    """
    has_own_network = replaces(task_class, "build_model")
    # Our readers and networks need lists, so only a class that replaces both can do without.
    keeps_single_values = has_own_network and replaces(task_class, "open_split")
    kept = {}
    for name, key in keys.items():
        if any(_is_section_of(name, other) or _is_section_of(other, name) for other in values):
            continue
        value = values.get(name, key.default)
        misfit = _misfit(key, value)
        if keeps_single_values and _is_single_for_list(key, value):
            misfit = f"{name} must be a list, not {value!r}."
        if not misfit and has_own_network and name.startswith("model.") and name in texts:
            misfit = _misfit(key, users_key(name, value).parse(texts[name]))
        if misfit:
            _warn_of_misfit(name, misfit, task_class.__name__)
        kept[name] = users_key(name, value) if misfit else key
    return kept


def apply_rule(rule: Rule, keys: tuple[Key, ...], config: ConfigDict) -> None:
    """Applies a built-in task's rule, unless it reads one of its keys that has been redefined."""
    fitting = ConfigDict(config).unlock()
    is_complete = True
    for key in keys:
        try:
            value = fitting[key.name]
        except (KeyError, TypeError):  # Its section's name is that of a key of the user's.
            is_complete = False
            continue
        if _misfit(key, value) or _is_single_for_list(key, value):
            del fitting[key.name]
            is_complete = False
    try:
        rule(fitting)
    except AttributeError:
        if is_complete:
            raise


def _misfit(key: Key, value: Any) -> str:
    """Says what the key has against the value, if anything."""
    try:
        key.check(value)
    except InputError as error:
        return str(error)
    return ""


def _is_single_for_list(key: Key, value: Any) -> bool:
    return isinstance(key.default, tuple) and not isinstance(value, list | tuple)


def _is_section_of(section: str, name: str) -> bool:
    return name.startswith(f"{section}.")


def replaces(task_class: type, name: str) -> bool:
    """Whether the class overrides one of our methods, and never calls ours through `super`."""
    for owner in task_class.__mro__:
        if tasks.is_ours(owner.__module__):
            return False
        code = getattr(vars(owner).get(name), "__code__", None)
        if code and name not in code.co_names:
            return True
    return False


@functools.cache  # A config is resolved several times, and one warning is enough.
def _warn_of_misfit(name: str, misfit: str, class_name: str) -> None:
    log.warning(
        f"{misfit} So {name} is taken as a key of your task's own, and is not checked. If you "
        f"mean that, declare it in {class_name}.config_keys."
    )
