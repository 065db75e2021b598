"""Rows of a label file that are about a stretch of their video, between two times."""

import collections
import contextlib
import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tftrain import canvas
from tftrain.console import log
from tftrain.data.faults import raise_or_collect
from tftrain.data.labels.column_names import (
    BOOKKEEPING,
    END_TIME,
    PART_OF_FILE,
    ROW_NUMBER,
    START_TIME,
    plain_names,
)
from tftrain.data.labels.column_values import IGNORED, PRESENT, are_distinct, cell_at, values_in
from tftrain.data.labels.listing import Item, Listing, Stretch
from tftrain.data.labels.multi_label import MultiLabelListing
from tftrain.data.labels.tables import Table
from tftrain.data.labels.text import bad_line, decimal_marks, thousands_mark
from tftrain.data.packed import MediaFile
from tftrain.data.videos import decode
from tftrain.data.videos.frames import is_folder
from tftrain.errors import InputError, UnreadableError, abbreviate

_TIME = re.compile(
    r"""
    (?: (?: (?P<hours>\d{1,4}) : (?=[0-5]?\d:) )? (?P<minutes>\d{1,6}) : (?=[0-5]\d(?!\d)) )?
    (?P<seconds> \d{1,9} (?:[.,]\d*)? | [.,]\d+ ) \ ?s?
    """,
    re.VERBOSE | re.ASCII,
)
_TIME_FORMS = "seconds, m:ss or h:mm:ss"
_SLACK_SECONDS = 0.5  # People round the end of a video up.
# Opening every video of a large data set would take minutes. The rest are checked as they load.
_MAX_CHECKED_VIDEOS = 2000
_MAX_CHECKED_IN_STORE = 8
_MIN_CUT_CLIPS = 3
_MIN_SECONDS = 0.02
_COVERED_SHARE = 0.9  # A row that covers this much of a stretch gives it its classes too.


def seconds_in(cell: str) -> float | None:
    """Reads a time such as 75.5, 1:15.5 or 0:01:15,500, or returns None if the cell has none."""
    time = _TIME.fullmatch(cell)
    if not time:
        return None
    minutes = 60 * int(time["hours"] or 0) + int(time["minutes"] or 0)
    return round(60 * minutes + float(time["seconds"].replace(",", ".")), 6)


def with_stretches(table: Table, *, are_required: bool) -> Table:
    """Reads a table's start and end times, if it has any. A row with neither is a whole video."""
    columns = _time_columns(table, are_required=are_required)
    if not columns:
        return table
    table.taken.update(zip(columns, ("start", "end"), strict=True))
    marks = decimal_marks(cell for column in columns for cell in values_in(table.rows, column))
    rows = []
    stretches = {}
    for line, cells in table.rows:
        texts = [cell_at(cells, column) for column in columns]
        start, end = map(seconds_in, texts)
        if any(texts) and (expected := _fault(texts, start, end, marks)):
            raise_or_collect(bad_line(table.path, line, expected, ", ".join(cells)))
            continue
        rows.append((line, cells))
        if start is not None and end is not None:
            stretches[line] = Stretch(start, end, line)
    if not rows:
        raise InputError(f"{table.path} has no valid row.")
    if stretches and max(each.end - each.start for each in stretches.values()) < _MIN_SECONDS:
        raise InputError(
            f"{table.path}: no stretch lasts {_MIN_SECONDS} s. If a spreadsheet has made the times "
            f"fractions of a day, format them as {_TIME_FORMS}."
        )
    roles = table.columns | dict(zip(("time_start", "time_end"), columns, strict=True))
    return dataclasses.replace(table, rows=rows, columns=roles, stretches=stretches)


def checked(listing: Listing, *, may_be_cut: bool) -> Listing:
    """Refuses stretches that their videos do not have, and notes how much the others cover.

    With `may_be_cut`, files that are just as long as their stretches are used whole: their times
    are those of the recordings that they were cut from.
    """
    by_video = _rows_by_video(listing)
    if not by_video:
        return listing
    durations = dict(_durations(listing, by_video))
    if may_be_cut and _are_cut_already(listing, by_video, durations):
        items = [dataclasses.replace(item, stretch=None) for item in listing.items]
        whole = dataclasses.replace(listing, items=items)
        return whole.noting("each video is as long as its times say, and so is used whole")
    faulty = set()
    for path, duration in durations.items():
        for row in by_video[path]:
            if fault := past_the_end(listing.source, listing.items[row], duration):
                raise_or_collect(InputError(fault))
                faulty.add(row)
    listing = _with_overlaps_settled(listing, by_video)
    note = _describe(listing, by_video, durations)
    return listing.only(row for row in range(len(listing.items)) if row not in faulty).noting(note)


def past_the_end(source: Path, item: Item, duration: float) -> str:
    """Returns the fault and its fix if a video of this length lacks an item's stretch, or ""."""
    stretch = item.stretch
    if not stretch or (stretch.start < duration and stretch.end <= duration + _SLACK_SECONDS):
        return ""
    return (
        f"{source}, line {stretch.line}: the stretch from {stretch.start:g} to {stretch.end:g} s "
        f"runs past the end of {item.path}, at {duration:.2f} s. Give {_TIME_FORMS} from the "
        "video's start. If the video has been cut to these times already, set data.times=false."
    )


def frames_of(path: MediaFile, source: Path, item: Item) -> range:
    """Returns the numbers of the frames that are on the screen in an item's stretch."""
    assert item.stretch
    if fault := past_the_end(source, item, _duration(path, source, item, exact=True)):
        raise UnreadableError(fault)
    count = decode.count_frames(path)
    first = min(decode.frame_at(path, item.stretch.start), count - 1)
    reaches_the_end = item.stretch.end >= decode.duration(path, exact=True)
    stop = count if reaches_the_end else decode.frame_at(path, item.stretch.end)
    return range(first, max(min(stop, count), first + 1))


def _time_columns(table: Table, *, are_required: bool) -> tuple[int, int] | None:
    free = [
        column
        for column in range(table.width)
        if column not in (*table.class_columns, table.columns.get("path"))
    ]
    if table.header:
        names = plain_names(table.header)
        starts = [column for column in free if START_TIME.fullmatch(names[column])]
        ends = [column for column in free if END_TIME.fullmatch(names[column])]
        if starts and ends and len(starts + ends) > 2:
            raise InputError(
                f"{table.path} has several columns that could be the start or the end: "
                f"{abbreviate(map(table.name_of, starts + ends))}. Rename those that are not."
            )
        found = starts + ends if starts and ends else []
        if not found and not are_required:
            _warn_of_unnamed_times(table, free)
    else:
        found = [column for column in free if _holds_times(table, column)]
        cells = [cell for column in found for cell in values_in(table.rows, column)]
        # Two numbers may as well be a frame count and a class, or a width and a height.
        repeats_files = not are_distinct(values_in(table.rows, table.column("path")))
        if not (are_required or repeats_files or any(":" in cell for cell in cells)):
            found = []
        found = found if table.width > len(found) + 1 else []  # There must be a label too.
    if len(found) == 2:
        return found[0], found[1]
    if are_required:
        raise InputError(
            f"data.times is true, but {table.path} has no two columns of times. Give it a header "
            "that names them start and end."
        )
    return None


def _warn_of_unnamed_times(table: Table, free: list[int]) -> None:
    """Columns of frames or of boxes have a warning of their own."""
    names = plain_names(table.header)
    unknown = [
        column
        for column in free
        if not BOOKKEEPING.fullmatch(names[column])
        and not PART_OF_FILE.fullmatch(names[column])
        and not ROW_NUMBER.fullmatch(names[column])
        and column not in table.columns.values()
    ]
    for first, second in itertools.pairwise(unknown):
        pairs = ([seconds_in(cell_at(row, at)) for at in (first, second)] for _, row in table.rows)
        if all(start is not None and end is not None and start < end for start, end in pairs):
            log.warning(
                f"{table.path}: each video is used whole. If {table.name_of(first)} and "
                f"{table.name_of(second)} are times, name them start and end. If not, set "
                "data.times=false."
            )
            return


def _holds_times(table: Table, column: int) -> bool:
    if column == table.columns.get("label"):
        return False
    cells = values_in(table.rows, column)
    return 2 * sum(seconds_in(cell) is not None for cell in cells) > len(cells)


def _fault(texts: list[str], start: float | None, end: float | None, marks: set[str]) -> str:
    """Returns what a row's times should have been, if they are no stretch."""
    if start is None or end is None:
        return f"a start and an end, each in {_TIME_FORMS}"
    # Three decimals are milliseconds after the file's decimal mark, which by default is a point.
    if set(map(thousands_mark, texts)) - {"", *(marks or ".")}:
        return "times with no thousands separator, and with a point before any milliseconds"
    if end <= start:
        return "an end after the start (swap the times, or correct one)"
    return ""


def _rows_by_video(listing: Listing) -> dict[str, list[int]]:
    """Returns the rows of each video, but nothing if no row is a stretch."""
    rows = collections.defaultdict(list)
    for row, item in enumerate(listing.items):
        rows[item.path].append(row)
    return rows if any(item.stretch for item in listing.items) else {}


def _durations(listing: Listing, by_video: dict[str, list[int]]) -> Iterator[tuple[str, float]]:
    """Yields the length of some videos. One that cannot be read is reported when it is loaded."""
    paths = [path for path, rows in by_video.items() if any(listing.items[r].stretch for r in rows)]
    limit = _MAX_CHECKED_IN_STORE if listing.asks_for_each() else _MAX_CHECKED_VIDEOS
    for position in canvas.evenly_spaced(len(paths), limit):
        items = [listing.items[row] for row in by_video[paths[position]]]
        file = listing.folder / paths[position]
        last = max(items, key=lambda item: item.stretch.end if item.stretch else 0)
        with contextlib.suppress(UnreadableError, OSError):
            duration = _duration(file, listing.source, last, exact=False)
            if past_the_end(listing.source, last, duration):  # Headers may lie.
                duration = _duration(file, listing.source, last, exact=True)
            yield last.path, duration


def _duration(path: MediaFile, source: Path, item: Item, *, exact: bool) -> float:
    assert item.stretch
    if is_folder(path):
        raise InputError(
            f"{source}, line {item.stretch.line}: {item.path} is a folder of frames, which has no "
            "clock to go by. Make a video of it, or to use it whole, set data.times=false."
        )
    return decode.duration(path, exact=exact)


def _are_cut_already(
    listing: Listing, by_video: dict[str, list[int]], durations: dict[str, float]
) -> bool:
    if len(by_video) < len(listing.items):
        return False
    cut = 0
    for path, duration in durations.items():
        item = listing.items[by_video[path][0]]
        start, end = _times_of(item)
        is_as_long = math.isclose(end - start, duration, rel_tol=0.1, abs_tol=_SLACK_SECONDS)
        runs_past = bool(past_the_end(listing.source, item, duration))
        if not runs_past and duration > 2 * (end - start):
            return False  # This one has not been cut.
        cut += is_as_long and runs_past
    return cut >= max(len(durations) / 2, _MIN_CUT_CLIPS)


def _with_overlaps_settled(listing: Listing, by_video: dict[str, list[int]]) -> Listing:
    """With several labels, what another row says of the same time must not count as absent."""
    pairs = [pair for rows in by_video.values() for pair in _overlaps(listing.items, rows)]
    if not isinstance(listing, MultiLabelListing):
        items = listing.items
        # Rows with the same times have a warning of their own.
        mixed = [
            items[row].name
            for row, other, _ in pairs
            if items[row].label != items[other].label and items[row].name != items[other].name
        ]
        if mixed:
            log.warning(
                f"{listing.source} has stretches that overlap one of another class: "
                f"{abbreviate(dict.fromkeys(mixed), limit=3)}. If classes can happen at once, set "
                "data.multi_label=true."
            )
        return listing
    multi_hot = listing.multi_hot.copy()
    for row, other, share in pairs:
        gained = (listing.multi_hot[other] == PRESENT) & (multi_hot[row] != PRESENT)
        multi_hot[row, gained] = PRESENT if share >= _COVERED_SHARE else IGNORED
    return dataclasses.replace(listing, multi_hot=multi_hot)


def _overlaps(items: Sequence[Item], rows: list[int]) -> Iterator[tuple[int, int, float]]:
    """Yields each two stretches of a video that overlap, with the share of the first that does."""
    rows = [row for row in rows if items[row].stretch]
    starts, ends = np.reshape([_times_of(items[row]) for row in rows], (-1, 2)).T
    for row, start, end in zip(rows, starts, ends, strict=True):
        shared = np.minimum(ends, end) - np.maximum(starts, start)
        for position in np.flatnonzero(shared > 0):
            if rows[position] != row:
                yield row, rows[position], shared[position] / (end - start)


def _describe(listing: Listing, by_video: dict[str, list[int]], durations: dict[str, float]) -> str:
    count = sum(item.stretch is not None for item in listing.items)
    stretches = "1 stretch" if count == 1 else f"{count:,} stretches"
    note = f"{stretches} of {len(by_video):,} {'video' if len(by_video) == 1 else 'videos'}"
    if len(durations) < len(by_video):
        return note
    covered = 0.0
    for path, duration in durations.items():
        reached = 0.0
        for start, end in sorted(_times_of(listing.items[row]) for row in by_video[path]):
            covered += max(min(end, duration) - max(start, reached), 0)
            reached = max(reached, end)
    return f"{note}, covering {covered:,.0f} of {sum(durations.values()):,.0f} s"


def _times_of(item: Item) -> tuple[float, float]:
    return (item.stretch.start, item.stretch.end) if item.stretch else (0, math.inf)
