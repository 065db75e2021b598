"""Tells from a scan's bytes whether they are rows of four float32, and what else they may be.

A .bin file has no header, so any bytes can be read as points. Only the values can show that they
were written in another form.
"""

import re

import numpy as np

COLUMNS = 4  # x, y, z and reflectance.

_SIGNATURES = {
    b"\x93NUMPY": "a NumPy .npy file",
    b"# .PCD": "a .pcd file",
    b"VERSION": "a .pcd file",
    b"ply\nformat": "a .ply file",
    b"ply\r\nformat": "a .ply file",
    b"LASF": "a .las or .laz file",
    b"PK\x03\x04": "a zip archive, such as a .npz or .pt file",
    b"version https://git-lfs": "a Git LFS pointer, whose scan was not downloaded",
}
_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?[\t\n\r -~]{32}")

# For each other type: its name, and the magnitudes that most values of a scan have in it.
_OTHER_TYPES = {
    "<f8": ("float64", 1e-4, 1e6),
    ">f4": ("big-endian float32", 1e-4, 1e6),
    "<f2": ("float16", 1e-4, 1e3),
    "<i4": ("32-bit integers", 1, 1e6),
    "<i2": ("16-bit integers", 1, 2**15),
}
# Rounding errors and timestamps lie within these. The bytes of another type often do not.
_FLOAT32_MAGNITUDES = (1e-18, 1e19)
_MIN_PLAUSIBLE_SHARE = 0.9

_MIN_POINTS = 32  # Fewer say too little about their columns.
_MAX_COLUMNS = 16
_STRETCHES = 8
_STRETCH_POINTS = 128
# Rows are seen only if values a row apart differ by less than this share of what neighbours do.
_MAX_ROW_DISTANCE = 0.88


def other_form(data: bytes) -> str | None:
    """Returns what the bytes look like, or None if they can be float32 x, y, z and reflectance."""
    form = _known_form(data)
    if form:
        return form

    rows = _sample_rows(data)
    if not _are_plausible(rows[np.isfinite(rows)], *_FLOAT32_MAGNITUDES):
        return _other_type(rows.tobytes())
    # Sensors mark a beam that hit nothing with zeros or NaN.
    points = rows[np.isfinite(rows).all(1) & (rows[:, :3] != 0).any(1)]
    if len(points) < _MIN_POINTS:
        return None

    # The Point Cloud Library pads a point to x y z 1 reflectance 0 0 0.
    if 0.25 < np.mean(~points[:, 1:].any(1)) < 0.6:
        return "8 columns of float32 with padding"

    columns = _count_columns(points.ravel())
    if columns == COLUMNS:
        return None
    if columns == 2:  # Four numbers of half the size.
        return _other_type(rows.tobytes())
    # Unless a row is a multiple of four long, coordinates would have come into the last column.
    if has_usual_reflectance(points) and (not columns or columns % COLUMNS):
        return None
    if not columns:
        return "numbers that form no rows, such as an array [4, n] that was not transposed"
    return f"{columns} columns of float32"


def form_other_than(columns: int, data: bytes) -> str | None:
    """Does what `other_form` does, for rows of any stated number of float32."""
    if columns == COLUMNS:
        return other_form(data)
    form = _known_form(data)
    if form:
        return form
    values = _sample_rows(data).ravel()
    if not _are_plausible(values[np.isfinite(values)], *_FLOAT32_MAGNITUDES):
        return _other_type(values.tobytes())
    found = _count_columns(values) if len(values) >= _MIN_POINTS * columns else None
    # Alike columns may make a row seem a part of itself, and alternating beams twice as long.
    fits = not found or not found % columns or not columns % found
    return None if fits else f"{found} columns of float32"


def _known_form(data: bytes) -> str | None:
    for signature, form in _SIGNATURES.items():
        if data.startswith(signature):
            return form
    return "text" if _TEXT.match(data) else None


def has_usual_reflectance(points: np.ndarray) -> bool:
    """Whether the last column of finite points [n, 4] lies within 0 to 1, as KITTI's does."""
    reflectance = points[:, 3]
    return bool(reflectance.min(initial=0) >= 0 and reflectance.max(initial=1) <= 1)


def _sample_rows(data: bytes) -> np.ndarray:
    """Returns a few stretches from all over the file, read as float32 [n, 4]."""
    count = len(data) // (4 * COLUMNS)
    rows = np.frombuffer(data, "<f4", count * COLUMNS).reshape(count, COLUMNS)
    return np.concatenate([part[:_STRETCH_POINTS] for part in np.array_split(rows, _STRETCHES)])


def _are_plausible(values: np.ndarray, smallest: float, largest: float) -> bool:
    """Whether nearly all values that are not zero have a magnitude between the two."""
    magnitudes = np.abs(values[values != 0])
    within = np.sum((smallest <= magnitudes) & (magnitudes <= largest))
    return bool(within >= _MIN_PLAUSIBLE_SHARE * len(magnitudes))


def _other_type(data: bytes) -> str:
    for dtype, (name, smallest, largest) in _OTHER_TYPES.items():
        with np.errstate(invalid="ignore"):  # Some bytes are signalling NaNs.
            values = np.frombuffer(data, dtype).astype(np.float64)
        if _are_plausible(values, smallest, largest) and _count_columns(values):
            return name
    return "damaged or compressed data, or numbers of another type"


def _count_columns(values: np.ndarray) -> int | None:
    """Returns the length of the rows that were flattened into `values`, or None if none shows.

    Values of one column are more alike than those of two. So the mean distance between values
    that lie a given lag apart is smallest where the lag is a whole number of rows.
    """
    values = np.arcsinh(values[np.isfinite(values)])  # So that far points do not outweigh the rest.
    if len(values) <= _MAX_COLUMNS:
        return None
    lags = range(1, _MAX_COLUMNS + 1)
    distances = {lag: np.abs(values[lag:] - values[:-lag]).mean() for lag in lags}
    unrelated = distances[1]
    nearest = min(distances.values())
    if nearest >= _MAX_ROW_DISTANCE * unrelated:
        return None
    # This is 1 for the best lag, and about 0 for one that pairs different columns.
    likeness = {lag: (unrelated - distances[lag]) / (unrelated - nearest) for lag in lags}
    columns = next(lag for lag in lags if likeness[lag] > 0.75)
    # A sensor that fires high and low beams in turn makes every second point the most alike.
    if columns % COLUMNS == 0 and likeness[COLUMNS] > 0.25:
        return COLUMNS
    return columns
