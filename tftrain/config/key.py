"""One config key: its type, range and meaning, and how its value is read."""

import dataclasses
import math
import numbers
from typing import Any

from tftrain.errors import InputError, suggestion
from tftrain.references import is_reference

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_MAX_NUMBER = 1e100  # Leaves room to calculate with it as a float.
_KIND_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclasses.dataclass(frozen=True)
class Key:
    """A config key. Its checks, its line in the manual and its rule on resume all follow from this.

    Attributes:
        name: The dotted name, such as "train.steps".
        default: A tuple makes the key a list, and None lets its value be "auto".
        help: Whole sentences that need no other key's help.
        kind: The type of the value or of the list's items, if the default does not show it.
        choices: The values that are allowed, or nothing if any is.
        takes_function: Whether `module:function` is allowed besides the choices.
        minimum: The lowest number that is allowed.
        maximum: The highest number that is allowed.
        free_on_resume: Whether it may change on resume, because it cannot alter the run.
        per_host: Whether the workers of one run may each have their own value.
        is_path: Whether a path that exists in the current folder is stored as an absolute one.
        prefers_data_root: Whether such a path stays relative if it also exists below `data.root`.
        in_older_runs: For a key whose "auto" is not the old behaviour, the value of a run that was
            stored before there was such a key.
    """

    name: str
    default: Any
    help: str
    _: dataclasses.KW_ONLY
    kind: type | None = None
    choices: tuple[Any, ...] = ()
    takes_function: bool = False
    minimum: float | None = 0
    maximum: float | None = None
    free_on_resume: bool = False
    per_host: bool = False
    is_path: bool = False
    prefers_data_root: bool = True
    in_older_runs: Any = None

    @property
    def item_kind(self) -> type:
        """The type of the value, or of each item if the key holds a list."""
        if self.kind:
            return self.kind
        if isinstance(self.default, tuple):
            return type(self.default[0]) if self.default else str
        return type(self.default)

    @property
    def meaning(self) -> str:
        """The help, followed by any choices."""
        choices = ", ".join(f"`{choice}`" for choice in self._allowed())
        return f"{self.help} The choices are {choices}." if choices else self.help

    def parse(self, text: str) -> Any:
        """Reads a value as it is typed on a command line."""
        if self.default is None and text.lower() in ("", "none", "auto"):
            return None
        if not isinstance(self.default, tuple):
            return self._parse_item(text)
        if text[:1] + text[-1:] in ("()", "[]"):
            text = text[1:-1]
        items = (item.strip().strip("'\"") for item in text.split(","))
        return tuple(self._parse_item(item) for item in items if item)

    def check(self, value: Any) -> Any:
        """Returns the value in its normal form, or says what is wrong with it."""
        if value is None and self.default is None:
            return None
        if isinstance(self.default, tuple):
            items = value if isinstance(value, list | tuple) else [value]
            return tuple(self._check_item(item) for item in items)
        return self._check_item(value)

    def _allowed(self) -> list[str]:
        names = [str(choice) for choice in self.choices]
        return [*names, "module:function"] if names and self.takes_function else names

    def _parse_item(self, text: str) -> Any:
        try:
            if self.item_kind is bool:
                return _BOOLEANS[text.strip().lower()]
            if self.item_kind is int and not text.isdecimal():
                return float(text)  # 1e6 is a whole number too; `check` refuses 1.5.
            return self.item_kind(text)
        except (KeyError, ValueError):
            raise self._wrong_type(text) from None

    def _check_item(self, value: Any) -> Any:
        kind = self.item_kind
        if kind in (int, float):
            value = self._check_number(value)
        elif kind is str and hasattr(value, "__fspath__"):
            value = str(value)
        elif not isinstance(value, kind):
            raise self._wrong_type(value)
        is_function = self.takes_function and is_reference(value)
        if self.choices and value not in self.choices and not is_function:
            names = self._allowed()
            raise InputError(
                f"{self.name} must be one of {', '.join(names)}, not {value!r}."
                + (suggestion(value, names) if kind is str else "")
            )
        return value

    def _check_number(self, value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise self._wrong_type(value)
        number: Any = value
        is_whole = self.item_kind is int or isinstance(value, int)
        if is_whole and abs(number) > _MAX_NUMBER:
            raise InputError(f"{self.name} is too large. No whole number may be above 1e100.")
        if not math.isfinite(value) or (self.item_kind is int and value % 1):
            raise self._wrong_type(value)
        number = self.item_kind(value)
        if self.minimum is not None and number < self.minimum:
            raise InputError(f"{self.name} must be at least {self.minimum}, not {number}.")
        if self.maximum is not None and number > self.maximum:
            raise InputError(f"{self.name} must be at most {self.maximum:,}, not {number:,}.")
        return number

    def _wrong_type(self, value: Any) -> InputError:
        expected = _KIND_NAMES[self.item_kind]
        if isinstance(self.default, tuple):
            expected = f"a list, written a,b, with each item {expected}"
        return InputError(f"{self.name} must be {expected}, not {value!r}.")


def as_typed(value: object) -> str:
    """Returns a key's value as it would be typed on a command line."""
    if value is None:
        return "auto"
    if isinstance(value, tuple):
        return ",".join(as_typed(item) for item in value)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        short = f"{value:g}"
        return short if float(short) == value else str(value)
    return str(value)


def users_key(name: str, value: Any) -> Key:
    """Describes a key that a user's task adds, by the value that its recipe gives."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    kinds = {type(item) for item in items if item is not None} or {str}
    if kinds == {int, float}:
        kinds = {float}
    if len(kinds) > 1 or not kinds <= set(_KIND_NAMES):
        raise InputError(
            f"{name} holds {value!r}, which a run cannot store. "
            "Use a number, text, true or false, or a list of one of these."
        )
    default = tuple(value) if isinstance(value, list) else value
    return Key(name, default, "", kind=kinds.pop(), minimum=None)
