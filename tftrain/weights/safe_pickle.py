"""Reads the arrays and plain containers of a pickle, and runs nothing that it names.

This is a security boundary, since weights come from strangers. Python's own unpickler calls the
methods of what it builds, and takes as much memory as a file claims. So the opcodes are followed
here. A class or function is only ever a name, and a call of one gives a `Skipped`.
"""

import codecs
import dataclasses
import io
import mmap
import pickletools
import re
from pickle import UnpicklingError
from typing import Any

import numpy as np

Stream = io.BytesIO | mmap.mmap  # Unlike a file, these take no memory for a read past their end.

MAX_OPCODES = 2_000_000
MAX_NAME_LENGTH = 1000

_MAX_RANK = 32
_NUMBER_TYPE = re.compile(r"b1|[iu][1248]|f[248]")
_OPCODES = {opcode.code.encode("latin1"): opcode for opcode in pickletools.opcodes}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERAL = re.compile(r"(SHORT_)?(BIN)?(INT|LONG|FLOAT|STRING|UNICODE|BYTES)\d?")
_LITERALS = {opcode.name for opcode in pickletools.opcodes if _LITERAL.fullmatch(opcode.name)}


class LimitError(Exception):
    """A pickle may be sound, but is larger than a file of weights needs to be."""


@dataclasses.dataclass(eq=False, repr=False, slots=True)
class Skipped:
    """Stands for a class, a function or a call of one, and keeps what the pickle gave to it."""

    name: str  # Such as "collections.Counter".
    args: tuple[Any, ...] = ()
    state: Any = None
    items: dict[Any, Any] | None = None  # Those of a subclass of dict.
    memo_key: int | None = None


def is_size(value: Any) -> bool:
    """Whether a value from a pickle can be a length, an offset or a stride."""
    return type(value) is int and 0 <= value < 2**48


def is_shape(value: Any) -> bool:
    """Whether a value from a pickle can be an array's shape, or its strides."""
    return isinstance(value, tuple) and len(value) <= _MAX_RANK and all(map(is_size, value))


class SafeUnpickler:
    """Reads one pickle from a stream. Its arrays are read-only, and may share their memory."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._steps = 0
        self._encoded: dict[int, tuple[str, bytes]] = {}  # By the id of the text, which it keeps.

    def load(self) -> Any:
        """Returns the pickled value, and leaves the stream just after it.

        Raises:
            UnpicklingError, ValueError: if the pickle is damaged.
            LimitError: if it is too long.
        """
        while True:
            self._count_steps(1)
            opcode = _OPCODES.get(self._stream.read(1))
            if opcode is None:
                raise UnpicklingError(f"its pickle breaks off at byte {self._stream.tell():,}")
            if opcode.name == "STOP":
                return self._pop()
            self._follow(opcode.name, self._read_argument(opcode))

    def persistent_load(self, reference: Any) -> Any:
        """Returns what stands for an object that lies outside the pickle."""
        return Skipped("an object outside the file")

    def call(self, name: str, args: tuple[Any, ...]) -> Any:
        """Returns what stands for a call of the class or function of this name."""
        match name.replace("numpy._core.", "numpy.").replace("numpy.core.", "numpy."), args:
            case "collections.OrderedDict", ():
                return {}
            case "collections.OrderedDict", (list(pairs),):  # From Python 2.
                self._count_steps(len(pairs))
                return dict(map(_pair, pairs))
            case "builtins.set" | "__builtin__.set", (list(members),):
                self._count_steps(len(members))
                return set(map(_key, members))
            case "_codecs.encode", (str(text), _):  # This is how protocol 2 stores bytes.
                return self._as_bytes(text)
            case "numpy.multiarray.scalar", (np.dtype() as dtype, data):
                return self._array(data, dtype, (), "C")[()]
            case "numpy.numeric._frombuffer", (data, np.dtype() as dtype, shape, str(order)):
                return self._array(data, dtype, shape, order)
            case "numpy.multiarray._reconstruct", _:
                return Skipped("numpy.ndarray", args)
            case "copyreg._reconstructor" | "copy_reg._reconstructor", (Skipped() as cls, *_):
                return Skipped(cls.name, args)
        return Skipped(name, args)

    def _read_argument(self, opcode: pickletools.OpcodeInfo) -> Any:
        if opcode.name == "STRING":  # Python 2 put an array's bytes here, and they are not ASCII.
            quoted = self._stream.readline().rstrip(b"\n")
            return codecs.decode(quoted[1:-1], "unicode_escape")
        return opcode.arg.reader(self._stream) if opcode.arg else None  # type: ignore[arg-type]

    def _follow(self, opcode: str, argument: Any) -> None:
        push = self._stack.append
        if opcode in _LITERALS:
            push(argument)
            return
        match opcode:
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                self._remember(argument)
            case "MEMOIZE":
                self._remember(len(self._memo))
            case "GET" | "BINGET" | "LONG_BINGET":
                if argument not in self._memo:
                    raise UnpicklingError("its pickle refers to a value that it does not hold")
                push(self._memo[argument])
            case "MARK":
                self._marks.append(len(self._stack))
            case "NONE" | "NEWTRUE" | "NEWFALSE" | "EMPTY_TUPLE":
                push(_CONSTANTS[opcode])
            case "BYTEARRAY8":
                push(bytes(argument))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                push(tuple(self._pop_last(int(opcode[-1]))))
            case "TUPLE":
                push(tuple(self._pop_to_mark()))
            case "EMPTY_LIST":
                push([])
            case "LIST":
                push(self._pop_to_mark())
            case "EMPTY_DICT":
                push({})
            case "DICT":
                push(_as_dict(self._pop_to_mark()))
            case "EMPTY_SET":
                push(set())
            case "FROZENSET":
                push(frozenset(map(_key, self._pop_to_mark())))
            case "APPEND":
                self._add_members(self._pop_last(1))
            case "APPENDS" | "ADDITEMS":
                self._add_members(self._pop_to_mark())
            case "SETITEM":
                self._add_items(self._pop_last(2))
            case "SETITEMS":
                self._add_items(self._pop_to_mark())
            case "GLOBAL":
                push(_global(argument.split(" ")))
            case "STACK_GLOBAL":
                push(_global(self._pop_last(2)))
            case "REDUCE" | "NEWOBJ":
                push(self._apply(*self._pop_last(2)))
            case "NEWOBJ_EX":
                cls, args, _keywords = self._pop_last(3)
                push(self._apply(cls, args))
            case "INST":
                push(self._apply(_global(argument.split(" ")), tuple(self._pop_to_mark())))
            case "OBJ":
                cls, *args = self._pop_to_mark() or [None]
                push(self._apply(cls, tuple(args)))
            case "BUILD":
                push(self._build(*self._pop_last(2)))
            case "BINPERSID":
                push(self.persistent_load(self._pop()))
            case "DUP":
                push(self._top())
            case "POP" if self._marks and self._marks[-1] == len(self._stack):
                self._marks.pop()
            case "POP":
                self._pop()
            case "POP_MARK":
                self._pop_to_mark()
            case "PROTO" | "FRAME":
                pass
            case _:
                raise UnpicklingError(f"its pickle has the opcode {opcode}, which is not read")

    def _count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_OPCODES:
            raise LimitError(f"its pickle has more than {MAX_OPCODES:,} opcodes")

    def _pop_last(self, count: int) -> list[Any]:
        start = len(self._stack) - count
        if start < (self._marks[-1] if self._marks else 0):
            raise UnpicklingError("its pickle uses a value that it does not hold")
        values = self._stack[start:]
        del self._stack[start:]
        return values

    def _pop_to_mark(self) -> list[Any]:
        if not self._marks:
            raise UnpicklingError("its pickle ends a container that it did not begin")
        return self._pop_last(len(self._stack) - self._marks.pop())

    def _pop(self) -> Any:
        return self._pop_last(1)[0]

    def _top(self) -> Any:
        if not self._stack:
            raise UnpicklingError("its pickle uses a value that it does not hold")
        return self._stack[-1]

    def _remember(self, key: int) -> None:
        if not is_size(key):
            raise UnpicklingError("its pickle numbers a value out of range")
        value = self._memo[key] = self._top()
        if isinstance(value, Skipped):
            value.memo_key = key

    def _add_members(self, members: list[Any]) -> None:
        container = self._top()
        if isinstance(container, list):
            container.extend(members)
        elif isinstance(container, set):
            container.update(map(_key, members))
        elif not isinstance(container, Skipped):
            raise UnpicklingError("its pickle appends to what is no list")

    def _add_items(self, keys_and_values: list[Any]) -> None:
        container = self._top()
        if isinstance(container, Skipped):
            container.items = container.items or {}
            container = container.items
        if not isinstance(container, dict):
            raise UnpicklingError("its pickle sets an item of what is no dict")
        container.update(_as_dict(keys_and_values))

    def _apply(self, function: Any, args: Any) -> Any:
        if not isinstance(function, Skipped) or not isinstance(args, tuple):
            raise UnpicklingError("its pickle calls what is no function")
        return self.call(function.name, args)

    def _build(self, value: Any, state: Any) -> Any:
        """Returns a value with its state. A dtype or array is made only now, and never altered."""
        built: np.dtype | np.ndarray
        match value, state:
            case Skipped("numpy.dtype", args), _:
                dtype = _number_dtype(args, state)
                if dtype is None:
                    return value
                built = dtype
            case Skipped("numpy.ndarray"), (_, shape, np.dtype() as dtype, int(is_fortran), data):
                built = self._array(data, dtype, shape, "F" if is_fortran else "C")
            case Skipped(), _:
                value.state = state
                return value
            case dict(), _:  # A state dict's attributes hold only the versions of its layers.
                return value
            case _:
                raise UnpicklingError("its pickle alters a finished value")
        if value.memo_key is not None:
            self._memo[value.memo_key] = built
        return built

    def _array(self, data: Any, dtype: np.dtype, shape: Any, order: Any) -> np.ndarray:
        if isinstance(data, str):  # From Python 2.
            data = self._as_bytes(data)
        if not isinstance(data, bytes) or not is_shape(shape):
            raise UnpicklingError("an array has no data or no shape")
        return np.frombuffer(data, dtype).reshape(shape, order=order)

    def _as_bytes(self, text: str) -> bytes:
        """Encodes each text once, however often the pickle refers to it."""
        if id(text) not in self._encoded:
            self._encoded[id(text)] = (text, text.encode("latin1"))
        return self._encoded[id(text)][1]


def _global(module_and_name: list[Any]) -> Skipped:
    match module_and_name:
        case str(module), str(name) if len(module) + len(name) < MAX_NAME_LENGTH:
            return Skipped(f"{module}.{name}")
    raise UnpicklingError("its pickle has a class without a proper name")


def _number_dtype(args: tuple[Any, ...], state: Any) -> np.dtype | None:
    """Returns a dtype of plain numbers. Of the state, only the byte order is ever used."""
    match args, state:
        case (str(code), *_), (_, str(byte_order), None, None, None, *_):
            if byte_order in ("<", ">", "|", "=") and _NUMBER_TYPE.fullmatch(code):
                return np.dtype(byte_order + code)
    return None


def _key(value: Any) -> Any:
    """Replaces a key that cannot name weights. To hash a nested tuple can take any time."""
    is_name = isinstance(value, str) and len(value) <= MAX_NAME_LENGTH
    return value if is_name or is_size(value) else object()


def _pair(pair: Any) -> tuple[Any, Any]:
    match pair:
        case key, value:
            return _key(key), value
    raise UnpicklingError("its pickle has a key without a value")


def _as_dict(keys_and_values: list[Any]) -> dict[Any, Any]:
    starts = range(0, len(keys_and_values), 2)
    return dict(_pair(keys_and_values[start : start + 2]) for start in starts)
