"""Functions and classes of the user's, which a config names as `module:attribute`."""

import importlib
import re
from typing import Any

from tftrain.errors import InputError, suggestion

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+")


def is_reference(text: str) -> bool:
    """Whether a key's value has the form `module:attribute`."""
    return _REFERENCE.fullmatch(text) is not None


def find_callable(reference: str, key: str) -> Any:
    """Imports the function or class that the value of a key names."""
    if not is_reference(reference):
        raise InputError(
            f"{key} is {reference!r}. Write it as module:function, such as my_project:build."
        )
    module_name, _, attribute = reference.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{key} is {reference}, but there is no module {error.name!r}. "
            "Start in its folder, add that folder to PYTHONPATH, or install it."
        ) from None
    found = getattr(module, attribute, None)
    if not callable(found):
        public = [name for name in dir(module) if not name.startswith("_")]
        raise InputError(
            f"{key} is {reference}, but {module_name} has no function or class {attribute!r}."
            + suggestion(attribute, [name for name in public if name != attribute])
        )
    return found
