"""The keys that a user's task declares in `config_keys`.

The public `Key` has only the fields that can be kept for good. It is turned into the fuller one
that built-in tasks use, and so gets the same checks.
"""

import dataclasses
import re
from typing import Any

from tftrain.config import key as built_in
from tftrain.errors import InputError

_NAME = re.compile(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)*")
_KINDS = (bool, int, float, str)


@dataclasses.dataclass(frozen=True)
class Key:
    """A config key of your task's own, for its `config_keys`.

    A value from a recipe or a command line is converted to the key's type and checked before
    anything is written. `tftrain keys` shows the key with its help.

    Attributes:
        name: The dotted name, such as "model.hidden".
        default: A number, text, True or False. A tuple makes the key a list, and None lets its
            value be None, which is typed as "auto".
        help: What the key means.
        kind: bool, int, float or str: the type of the value or of the list's items. It is needed
            only if the default is None or an empty tuple.
        choices: The values that are allowed. Without any, all are.
        minimum: The lowest number that is allowed.
        maximum: The highest number that is allowed.
        free_on_resume: Whether it may change on resume, because it cannot alter what is learned.
    """

    name: str
    default: Any
    help: str = ""
    _: dataclasses.KW_ONLY
    kind: type | None = None
    choices: tuple[Any, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    free_on_resume: bool = False


def declared_keys(task_class: type) -> dict[str, built_in.Key]:
    """Returns the `config_keys` of a class and of its bases by name. A subclass's key wins."""
    keys = {}
    for owner in reversed(task_class.__mro__):
        where = f"{owner.__name__}.config_keys"
        declared = vars(owner).get("config_keys", ())
        is_list = isinstance(declared, list | tuple)
        if not is_list or not all(isinstance(key, Key | built_in.Key) for key in declared):
            raise InputError(f"{where} must be a list of tftrain.Key, not {declared!r}.")
        for key in declared:
            try:
                keys[key.name] = _checked(key)
            except InputError as error:
                raise InputError(f"{where} has a wrong key: {error}") from None
    return keys


def _checked(declared: Key | built_in.Key) -> built_in.Key:
    name = declared.name
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"{name!r} is no name for a key. Write it like model.hidden.")
    default = tuple(declared.default) if isinstance(declared.default, list) else declared.default
    if default is None and not declared.kind:
        raise InputError(f"{name} has the default None, so give its type, as in kind=float.")
    # Through `users_key`, a list such as (1, 0.5) is one of floats.
    kind = declared.kind or built_in.users_key(name, default).kind
    if kind not in _KINDS:
        raise InputError(f"The kind of {name} must be bool, int, float or str, not {kind!r}.")
    key = dataclasses.replace(
        built_in.Key(**vars(declared)), default=default, kind=kind, choices=tuple(declared.choices)
    )
    key.check(default)
    return key
