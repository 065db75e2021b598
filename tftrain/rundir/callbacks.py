"""The user's functions that get each training and evaluation record."""

import inspect
import json
import sys
from collections.abc import Callable, Iterable

from tftrain import references
from tftrain.console import log
from tftrain.errors import InputError
from tftrain.rundir import files
from tftrain.rundir.records import Record

Callback = Callable[[Record], object]

KEY = "log.callback"

_KERAS_ADVICE = (
    "A callback here is a plain function that takes a record. In place of ModelCheckpoint, there "
    "are best/ and checkpoint.every; of EarlyStopping, eval.patience; of LearningRateScheduler, "
    "the schedule.* keys. TensorBoard's events are always written, and so is metrics.jsonl in "
    "place of CSVLogger's file."
)


class Callbacks:
    """Hands records to the user's functions, none of which can fail or alter the run.

    Args:
        reference: the value of `log.callback`, which may be empty.
        functions: those that were passed in Python. They are called first.

    Raises:
        InputError: one cannot be imported, or is not a function of one record.
    """

    def __init__(self, reference: str = "", functions: Iterable[Callback] = ()) -> None:
        if not isinstance(functions, Iterable) or isinstance(functions, str):
            _refuse_keras_callback(functions, "callbacks")
            raise InputError(
                f"callbacks is {functions!r}. Pass a list of functions, such as [records.append]."
            )
        named = {f"callbacks[{index}]": function for index, function in enumerate(functions)}
        if reference:
            named[f"{KEY}={reference}"] = _import(reference)
        for name, function in named.items():
            _check(function, name)
        self._functions = named
        self._have_failed: set[str] = set()

    def send(self, record: Record, kind: str) -> None:
        """Gives each function its own copy of the record as it is stored, with the entry "kind"."""
        for name, function in self._functions.items():
            copy = json.loads(files.to_json(record)) | {"kind": kind}
            try:
                function(copy)
            except Exception as error:  # A tracking server that is down must not cost a run.
                if name not in self._have_failed:
                    log.warning(
                        f"{name} raised {type(error).__name__} on the {kind} record of step "
                        f"{record['step']}: {error}\nThe run goes on. The callback still gets "
                        "every record, and its further errors are not shown."
                    )
                self._have_failed.add(name)


def _import(reference: str) -> Callback:
    way_out = f"To do without it, clear the key: pass --config.{KEY}="
    try:
        return references.find_callable(reference, KEY)
    except InputError as error:
        # An instance of a Keras callback is not callable, and so has not been found.
        module_name, _, attribute = reference.partition(":")
        found = getattr(sys.modules.get(module_name), attribute, None)
        _refuse_keras_callback(found, f"{KEY}={reference}")
        raise InputError(f"{error} {way_out}") from None
    except Exception as error:
        raise InputError(
            f"{KEY} is {reference}, but importing it raised {type(error).__name__}: {error}. "
            + way_out
        ) from error


def _check(function: object, name: str) -> None:
    _refuse_keras_callback(function, name)
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise InputError(f"{name} is {function!r}. Pass a plain function that takes a record.")
    try:
        inspect.signature(function).bind({})
    except ValueError:
        pass  # Some built-in functions do not tell their arguments.
    except TypeError as error:
        raise InputError(f"{name} must take one argument, the record: {error}.") from None


def _refuse_keras_callback(value: object, name: str) -> None:
    keras = sys.modules.get("keras")  # Whoever has such a callback has imported Keras.
    its_class = value if isinstance(value, type) else type(value)
    if keras and issubclass(its_class, keras.callbacks.Callback):
        raise InputError(f"{name} is the Keras callback {its_class.__name__}. {_KERAS_ADVICE}")
