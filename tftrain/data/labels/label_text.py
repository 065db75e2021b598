"""From labels as people type them to the names of classes."""

import collections
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from tftrain.console import log
from tftrain.data.labels.listing import normal_name
from tftrain.data.labels.text import decimal_marks, thousands_mark
from tftrain.errors import InputError, abbreviate

_MAX_CHARACTERS = 1000
_INTEGER_AS_FLOAT = re.compile(r"^(-?\d+)[.,]0+$")
# A soft hyphen, a zero-width space, marks of direction, a word joiner, and DOS's end of file.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\x00\x1a]")
_DOUBLE_QUOTES = '"\u201c\u201d\u201e'
_SINGLE_QUOTES = "'\u2018\u2019"
_INCHES = re.compile(r'.* \d+"')
_NO_VALUE = ("nan", "null", "n/a", "#n/a", "<na>")


def clean_labels(labels: Iterable[str], source: Path) -> dict[str, str]:
    """Maps each label as typed to its class.

    3.0 is 3, "Cat" goes with a commoner "cat", and stray quotes and odd white space are dropped.
    """
    counts = collections.Counter(labels)
    _check_form(counts, source)
    commonest_first = sorted(counts, key=lambda label: (-counts[label], label))
    unquoted = {_with_plain_spaces(label).strip(_DOUBLE_QUOTES) for label in counts}
    spellings: dict[str, str] = {}
    classes = {}
    merged = []
    for label in commonest_first:
        name = _without_quotes(_with_plain_spaces(label), unquoted)
        name = normal_name(_INTEGER_AS_FLOAT.sub(r"\1", name))
        # Single letters stay apart: in a data set of characters, A is not a.
        folded = name.casefold() if len(name) > 1 else name
        spelling = spellings.setdefault(folded, name)
        if spelling != name:
            merged.append(f"{name!r} and {spelling!r}")
        classes[label] = spelling
    if merged:
        log.warning(f"{source} has {abbreviate(merged)}. They count as one class.")
    for name in spellings.keys() & _NO_VALUE:
        log.warning(f"{source} has the class {spellings[name]!r}. If it means no label, remove it.")
    return classes


def tags_in(cell: str, *, at_spaces: bool = False) -> list[str]:
    """Returns the labels that a cell lists between ; | or , or spaces, perhaps in brackets."""
    if cell.startswith("[") and cell.endswith("]"):
        cell = cell[1:-1]
        # As Python and NumPy print a list of strings.
        quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", cell)
        if quoted:
            return [single or double for single, double in quoted if single or double]
    parts = cell.split() if at_spaces else re.split(r"[;|,]", cell)
    return [part.strip() for part in parts if part.strip()]


def check_one_label_each(labels: Collection[str], source: Path, *, is_stated: bool) -> None:
    """Refuses, or warns of, labels that look like lists of the others, such as "cat;dog".

    With `is_stated`, the user has named the column, which settles that each is one class.
    """
    known = {tags[0] for tags in map(tags_in, labels) if len(tags) == 1}
    certain = []
    likely = []
    for label in sorted(labels):
        tags = tags_in(label)
        words = label.split()
        # Names such as "tench, Tinca tinca" have commas, but seldom the other separators.
        has_separator = len(tags) > 1 and bool(re.search(r"[;|\[]", label))
        if len(tags) > 1 and (known.issuperset(tags) or (has_separator and known & set(tags))):
            certain.append(repr(label))
        elif has_separator or (len(words) > 1 and known.issuperset(words)):
            likely.append(repr(label))
    if certain and not is_stated:
        raise InputError(
            f"{source} has several labels in one cell: {abbreviate(certain, limit=3)}. For images "
            "and videos, set data.multi_label=true; other tasks take one label in a cell. If "
            "each is the name of one class, say so by setting data.label_column."
        )
    if certain or likely:
        log.warning(
            f"{source} has cells that look like several labels, but count as one class each: "
            f"{abbreviate(certain + likely, limit=3)}. For images and videos, see data.multi_label."
        )


def _check_form(labels: Collection[str], source: Path) -> None:
    for label in labels:
        if len(label) > _MAX_CHARACTERS:
            raise InputError(
                f"{source} has a label of more than {_MAX_CHARACTERS:,} characters, the limit: "
                f"{label[:40]!r}... Check data.label_column."
            )
    if not any(label.isdecimal() for label in labels):
        return
    marks = decimal_marks(labels)
    for label in labels:
        if thousands_mark(label) and thousands_mark(label) not in marks:
            raise InputError(
                f"{source} has the label {label!r} among whole numbers. Write it with no "
                "thousands separator and no decimals."
            )


def _with_plain_spaces(label: str) -> str:
    return " ".join(_INVISIBLE.sub("", label).split()) or label


def _without_quotes(label: str, labels: Collection[str]) -> str:
    """Quotes stay where they may belong to the name: in `R'`, `pizza 12"` and `say "hi"`."""
    bare = label.strip(_DOUBLE_QUOTES + _SINGLE_QUOTES + " ")
    if not bare or bare == label or any(quote in bare for quote in _DOUBLE_QUOTES):
        return label
    is_enclosed = not label.startswith(bare) and not label.endswith(bare)
    is_stray = any(quote in label for quote in _DOUBLE_QUOTES) and not _INCHES.fullmatch(label)
    has_namesake = bare in labels and not (len(bare) == 1 and bare.isalpha())
    return bare if is_enclosed or is_stray or has_namesake else label
