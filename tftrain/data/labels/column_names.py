"""What the names in a label file's header say of their columns."""

import re
from collections.abc import Mapping, Sequence

from tftrain.errors import InputError, abbreviate, suggestion

# The names that a header may give each column, without case, spaces or punctuation.
ALIASES = {
    "path": "path filepath filename file imagepath videopath image video videoname img clip "
    "imageid videoid name imagename imgname imgpath fname",
    "label": "label class classname category identity pid vehicleid personid classid target",
    "labels": "labels tags classes actions",
    "camera": "camera cam cameraid camid",
    "split": "split subset set",
    "youtube_id": "youtubeid",
    "time_start": "timestart",
    "time_end": "timeend",
}
# Pandas leaves its index without a name, and calls it "Unnamed: 0" once it has read that back.
ROW_NUMBER = re.compile(r"|id|idx|index|no|nr|row|rowid|unnamed\d+")
# What tools and people note beside a label.
BOOKKEEPING = re.compile(
    r"annotat(or|ionid)|(created|updated)(at|by)|leadtime|date|timestamp|url|licen[cs]e|k?fold|"
    r"notes?|comments?|captions?|descriptions?|width|height|length|fps|(num|n)?frames|"
    r"duration(s|secs?|seconds?)?"
)
# A time or a box, with which a row is about a part of its file.
PART_OF_FILE = re.compile(
    r"(time|frame|clip|segment|t)?(start|begin|end|stop|onset|offset)"
    r"(time|timestamp|frame|s|ms|secs?|seconds?)?|(first|last)frame|[xy](min|max|1|2)|b?box(es)?"
)
# A start or an end in seconds or on a clock, and not in frames or milliseconds.
_OF_TIME = (
    r"(time|clip|(temporal)?segment|event|action|t)?({})(time|timestamp|ts)?(in)?"
    r"(s|secs?|seconds?|h*m*ss(ms|msec|fff)?|hms)?"
)
START_TIME = re.compile(_OF_TIME.format("start|begin|onset") + "|from|in|t0")
END_TIME = re.compile(_OF_TIME.format("end|stop|offset") + "|to|until|out|t1")
FURTHER_LABEL = re.compile(r"(label|class|category|tag)\d+|(second|secondary|other|extra)labels?")


def names_a_time(name: str) -> bool:
    """Whether a plain name is that of a start or of an end."""
    return bool(START_TIME.fullmatch(name) or END_TIME.fullmatch(name))


def plain_name(name: str) -> str:
    """Returns a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def plain_names(header: Sequence[str]) -> list[str]:
    """Returns the `plain_name` of each column."""
    return [plain_name(name) for name in header]


def find_columns(header: Sequence[str], aliases: Mapping[str, str] = ALIASES) -> dict[str, int]:
    """Returns the column of each role that the header has, under the first of its aliases there.

    `aliases` gives each role's plain names, separated by spaces.
    """
    names = plain_names(header)
    columns = {}
    for role, role_aliases in aliases.items():
        for alias in role_aliases.split():
            if alias in names:
                columns[role] = names.index(alias)
                break
    return columns


def named_column(key: str, value: str, header: Sequence[str], width: int, source: object) -> int:
    """Returns the column that a config key's value names, by its header or its number from 1."""
    if value in header and not value.isdecimal():
        return header.index(value)
    numbers = [str(number) for number in range(1, width + 1)]
    if value in numbers:
        return numbers.index(value)
    if plain_name(value) in plain_names(header):
        return plain_names(header).index(plain_name(value))
    columns = f"the columns {abbreviate(header, limit=20)}" if header else "no header"
    raise InputError(
        f"{key} is {value}, but {source} has {columns}.{suggestion(value, header)} "
        f"Give a name from the header, or a number from 1 to {width}."
    )
