"""AVA's label maps: protocol buffers as text, with items such as `item { name: "sit" id: 11 }`.

Protobuf's own parser needs a schema, and the published maps differ in theirs.
"""

import re
from pathlib import Path

from tftrain.data.labels.text import bad_line, read_all_lines
from tftrain.errors import InputError

# A string on one line, in either kind of quotes, in which a backslash escapes a character. One
# that is left open runs to the line's end, so that no search goes over the same text twice.
_DOUBLE_QUOTED = r'"(?:[^"\\\n]|\\.)*+"?'
_SINGLE_QUOTED = r"'(?:[^'\\\n]|\\.)*+'?"
_STRING = f"{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}"

# Each of the next three takes strings whole, so that a #, a brace or a colon in one is mere text.
_STRING_OR_COMMENT = re.compile("(?P<string>" + _STRING + ")|#.*")
# From an opening brace to the next brace. An item that is left open is thus still read.
_ITEM = re.compile(r"\{(?:" + _STRING + r"""|[^{}"'])*+\}?""")
# A field's name and its value, which is a string or else runs up to a separator.
_FIELD = re.compile(r"\b(\w+)\s*:\s*(" + _STRING + r"|[^\s,;}]+)")

_ESCAPED_CHARACTER = re.compile(r"""\\([\\'"])""")
_MAX_ID_DIGITS = 9
_EXPECTED = 'item { name: "NAME" id: NUMBER }, with a name and an id of its own'


def read_label_map(path: Path) -> dict[int, str]:
    """Returns the class names by their ids, in rising order. The ids may have gaps."""
    text = _read_without_comments(path)
    names: dict[int, str] = {}
    seen = set()
    for item in _ITEM.finditer(text):
        fields = dict(_FIELD.findall(item[0]))
        name = _unquote(fields.get("name", ""))
        id_text = fields.get("id") or fields.get("label_id", "")
        is_complete = name and id_text.isdecimal() and len(id_text) <= _MAX_ID_DIGITS
        if not is_complete or int(id_text) in names or name in seen:
            line = text.count("\n", 0, item.start()) + 1
            raise bad_line(path, line, _EXPECTED, " ".join(item[0].split()))
        names[int(id_text)] = name
        seen.add(name)
    if not names:
        raise InputError(f'{path} names no class. Write each as item {{ name: "NAME" id: 1 }}.')
    return dict(sorted(names.items()))


def _read_without_comments(path: Path) -> str:
    """Blank lines stay in the text, so that a position in it still gives the file's line."""
    text = "\n".join(read_all_lines(path))
    return _STRING_OR_COMMENT.sub(lambda match: match["string"] or "", text)


def _unquote(string: str) -> str:
    """Returns "" for a value that does not stand in quotes."""
    if not string.startswith(('"', "'")) or string[-1] != string[0]:
        return ""
    return _ESCAPED_CHARACTER.sub(r"\1", string[1:-1])
