"""Finds the user's keys that nothing reads, which are mostly typos.

A key counts as read if the config has seen that. Some are only read later or elsewhere, as in
`score` or in a loader process, so it also counts if one of the user's functions names it.
"""

import difflib
import dis
import inspect
import itertools
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tftrain import tasks
from tftrain.config.engine_keys import ENGINE_KEYS
from tftrain.config.loading import flatten
from tftrain.config.task_spec import keys_of, spec_of
from tftrain.config.watched import read_names
from tftrain.console import log
from tftrain.task import Task

_SIMILARITY = 0.8  # A section in common alone makes two names about 0.6 alike.
_ALL_KEYS = "*"
_METHODS_FOR_ALL_KEYS = ("to_dict", "items", "values")
_UNPACKING = ("DICT_MERGE", "DICT_UPDATE")  # The instructions of **section.
_LOADS_BY_NAME = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_FAST", "LOAD_DEREF", "LOAD_CONST")
_LIBRARY_FOLDERS = ("site-packages", "dist-packages")


def warn_of_unread_keys(task: Task) -> None:
    """Warns of each of the user's own keys that seems unused. Call it once all has been traced."""
    config = task.config
    read = read_names(config)
    if read is None:
        return
    ours = _our_names(task)
    own = [name for name in flatten(config) if name not in ours]
    unread = [name for name in own if name not in read]
    if not unread:
        return
    words = _words_in_code(task)
    unread = [name for name in unread if not _is_named(name, words)]
    real = [name for name in flatten(config) if name not in unread]
    for name in unread:
        log.warning(
            f"{name} seems to have no effect: nothing read it while the run was set up, and no "
            f"function of yours was found to name it.{_hint(name, real)}"
        )


def _our_names(task: Task) -> set[str]:
    """Returns the keys that tftrain defines, of which a run need not read all."""
    base = tasks.built_in_base(type(task))
    names = {key.name for key in (*ENGINE_KEYS, *(spec_of(base).keys if base else ()))}
    if tasks.is_ours(type(task).__module__):
        names |= keys_of(task.config.task).keys()
    return names


def _hint(name: str, real: list[str]) -> str:
    last_word = name.rpartition(".")[2]
    same_ending = [other for other in real if other.rpartition(".")[2] == last_word]
    similar = same_ending or difflib.get_close_matches(name, real, n=1, cutoff=_SIMILARITY)
    return f" Did you mean {' or '.join(similar)}?" if similar else ""


def _is_named(name: str, words: set[str]) -> bool:
    *sections, last_word = name.split(".")
    wholes = (f"{section}.{_ALL_KEYS}" for section in ("config", *sections))
    return not words.isdisjoint((name, last_word, *wholes))


def _words_in_code(task: Task) -> set[str]:
    """Returns what the user's functions name, and SECTION.* for each section that they unpack."""
    words: set[str] = set()
    for module in _users_modules(task):
        for value in list(vars(module).values()):
            for function in _functions_of(value, module.__name__):
                if function.__name__ != "get_config":  # A recipe names the keys that it sets.
                    words.update(_words_in(function.__code__))
    return words


def _users_modules(task: Task) -> set[types.ModuleType]:
    """Returns the modules of the task and its network, and the user's others that they import."""
    names = {owner.__module__ for owner in type(task).__mro__ if issubclass(owner, Task)}
    names.add(tasks.network_reference(task.config).partition(":")[0])
    pending = [name for name in names if name in sys.modules and not tasks.is_ours(name)]
    packages = {name.partition(".")[0] for name in pending}
    found = {sys.modules[name] for name in pending}
    while pending:
        for value in list(vars(sys.modules[pending.pop()]).values()):
            module = _home_of(value)
            if not module or module in found:
                continue
            if module.__name__.partition(".")[0] in packages or not _is_library(module):
                found.add(module)
                pending.append(module.__name__)
    return found


def _home_of(value: Any) -> types.ModuleType | None:
    """Returns the module that defines a function or a class, or the value if it is a module."""
    if isinstance(value, type | types.FunctionType):
        return sys.modules.get(value.__module__)
    return sys.modules.get(value.__name__) if isinstance(value, types.ModuleType) else None


def _is_library(module: types.ModuleType) -> bool:
    file = vars(module).get("__file__")
    if not file or tasks.is_ours(module.__name__):
        return True
    path = Path(file)
    is_installed = any(folder in path.parts for folder in _LIBRARY_FOLDERS)
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))


def _functions_of(value: Any, module_name: str) -> Iterator[types.FunctionType]:
    """Yields the function behind a value, or a class's methods, if that module defines them."""
    if isinstance(value, type):
        if value.__module__ == module_name:
            for member in vars(value).values():
                if member is not value:
                    yield from _functions_of(member, module_name)
    elif isinstance(value, types.FunctionType):
        if value.__module__ == module_name:
            yield value
            yield from _wrapped_by(value, module_name)
    else:
        yield from _wrapped_by(value, module_name)


def _wrapped_by(value: Any, module_name: str) -> Iterator[types.FunctionType]:
    """Looks inside a decorator's result, such as a property. None of the value's code is run."""
    for attribute in ("__wrapped__", "func", "fget"):
        inner = inspect.getattr_static(value, attribute, None)
        if isinstance(inner, types.MemberDescriptorType):
            inner = getattr(value, attribute, None)
        if isinstance(inner, types.FunctionType):
            yield from _functions_of(inner, module_name)


def _words_in(code: types.CodeType) -> Iterator[str]:
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        word = instruction.argval
        if isinstance(word, types.CodeType):
            yield from _words_in(word)
        elif isinstance(word, str) and instruction.opname.startswith(_LOADS_BY_NAME):
            if following.opname in _UNPACKING or following.argval in _METHODS_FOR_ALL_KEYS:
                yield f"{word}.{_ALL_KEYS}"
            if instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST"):
                yield word
        elif isinstance(word, tuple | frozenset):  # As in: for name in ("low", "high").
            yield from (item for item in word if isinstance(item, str))
