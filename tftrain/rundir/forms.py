"""Tells tftrain's own outputs from other people's files, by their form.

A script that writes over its earlier output must keep working, also after an upgrade. So there is
no list of what was written, and no mark that an earlier release did not leave.
"""

import csv
import itertools
import json
import pickle
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
from PIL import Image

PICTURE_MARK = "Drawn by tftrain"  # Pictures have no other form to tell them by.
EXPORTED_KEYS = "transformer"  # In the metadata of our safetensors export.
SAVED_MODEL_FILES = {
    "saved_model.pb",
    "fingerprint.pb",
    "variables",
    "assets",
    "classes.json",
    "serving.json",
}

_HEAD_BYTES = 2**16
_ROWS_COMPARED = 20
_MAX_JSON_BYTES = 2**30
_MAX_SCORE_BYTES = 2**22
_MAGIC_BYTES = 2
_KITTI_RESULT_COLUMNS = 16  # A label has 15, without the score.
_CUSTOM_RESULT = re.compile(r"(-?\d+\.\d{6} ){7}.+ \d\.\d{6}\n")
# Results that were put there are labels.
_LIDAR_INPUT_FOLDERS = ("label_2", "calib", "planes", "labels")
_AVA_COLUMNS = 8
_HEADERS = (
    ("file", "rank", "class", "score"),
    ("file", "start", "end", "class", "score"),
    ("query", "rank", "match", "distance"),
    ("class", "precision", "recall", "f1", "support", "predicted"),
    ("file", "label", "prediction", "score", "correct"),
    ("file", "label", "prediction", "score", "correct", "worst_class"),
)
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|-?inf", re.IGNORECASE)
_SCORE_NAME = re.compile(r"map(_3d|_bev)?|ap(_3d|_bev)?/.*|\w+_r(11|40)", re.DOTALL)
_NOT_READABLE = (
    OSError,
    ValueError,
    RecursionError,
    csv.Error,
    zipfile.BadZipFile,
    safetensors.SafetensorError,
    Image.DecompressionBombError,
)


def classes_file(export: Path) -> Path:
    """Returns the file that lists an export's class names."""
    return export / "classes.json" if export.is_dir() else export.with_suffix(".classes.json")


def description_file(export: Path) -> Path:
    """Returns the file that says how to serve an export."""
    return export / "serving.json" if export.is_dir() else export.with_name(f"{export.name}.json")


def is_our_output(path: Path) -> bool:
    """Whether a file, or a SavedModel's folder, has a form that only our commands write."""
    try:
        if path.is_dir():
            return _is_saved_model(path)
        if not path.is_file():
            return False
        recognize = _RECOGNIZERS.get(path.suffix.lower())
        return (recognize is not None and recognize(path)) or _is_score_file(path)
    except _NOT_READABLE:
        return False


def has_same_form(existing: Path, new: Path) -> bool:
    """Whether a file looks like an earlier version of a new one, as a user's task may write it."""
    if existing.suffix.lower() == ".pdf" or existing.parent.name in _LIDAR_INPUT_FOLDERS:
        return False
    try:
        return existing.is_file() and new.is_file() and _form(existing) == _form(new)
    except _NOT_READABLE:
        return False


def _is_saved_model(folder: Path) -> bool:
    names = {path.name for path in folder.iterdir()}
    return {"saved_model.pb", "classes.json"} <= names <= SAVED_MODEL_FILES


def _is_model_file(path: Path) -> bool:
    """Every export leaves its class names beside it."""
    return is_our_output(classes_file(path))


def _is_weights_file(path: Path) -> bool:
    with safetensors.safe_open(path, "numpy") as file:
        return set(file.metadata() or {}) - {EXPORTED_KEYS} == {"classes", "step"}


def _is_array_file(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
    is_evaluations = path.name == "predictions.npz" and "index.npy" in names
    return is_evaluations or names == {"name.npy", "embedding.npy"}


def _is_picture(path: Path) -> bool:
    """The mark is a comment in PNG and JPEG, and the creator in PDF, which holds it as UTF-16."""
    data = path.read_bytes()
    return PICTURE_MARK.encode() in data or PICTURE_MARK.encode("utf-16-be") in data


def _is_box_results(path: Path) -> bool:
    """A frame with no detections has an empty file."""
    if path.parent.name in _LIDAR_INPUT_FOLDERS:
        return False
    lines = _first_lines(path)
    are_kittis = all(len(line.split()) == _KITTI_RESULT_COLUMNS for line in lines)
    return are_kittis or all(map(_CUSTOM_RESULT.fullmatch, lines))


def _is_csv_output(path: Path) -> bool:
    rows = list(csv.reader(_first_lines(path)))
    if not rows:
        return True  # There is nothing to lose.
    header = rows[0]
    if tuple(header) in _HEADERS or header[:2] == ["file", "embedding_0"]:
        return True
    # AVA's annotations end in a person's id, and a detector's rows leave the action empty.
    has_ava_rows = all(len(row) == _AVA_COLUMNS and row[-2].isdecimal() for row in rows)
    return has_ava_rows and not all(row[-1].isdecimal() or not row[-1] for row in rows)


def _is_json_output(path: Path) -> bool:
    content = _read_json(path)
    is_list_of_names = isinstance(content, list) and all(isinstance(name, str) for name in content)
    if is_list_of_names and path.name.endswith(".classes.json"):
        return True
    if isinstance(content, dict) and {"tftrain", "format", "preprocessing"} <= content.keys():
        return True
    if content == []:
        return True  # There is nothing to lose.
    return _json_form(content) in (
        ("by name", ("list", ("class", "score"))),
        ("by name", ("embedding",)),
        ("list", ("box", "scores", "time", "video")),
        *(("list", tuple(sorted(header))) for header in _HEADERS),
    )


def _is_score_file(path: Path) -> bool:
    """`score` writes JSON under any suffix."""
    if path.stat().st_size > _MAX_SCORE_BYTES:
        return False
    content = _read_json(path)
    return isinstance(content, dict) and bool(content) and all(map(_SCORE_NAME.fullmatch, content))


def _form(path: Path) -> object:
    """Returns what stays the same when one task writes its output for other inputs."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return _json_form(_read_json(path))
    if suffix in (".png", ".jpg", ".jpeg"):
        with Image.open(path) as picture:
            return picture.size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return sorted(archive.namelist())
    with path.open("rb") as file:
        first_line = file.readline(_HEAD_BYTES)
    if suffix == ".npy":  # Its first line holds the type and the shape. The rows may differ.
        return re.sub(rb"\(\d+| +", b"", first_line[first_line.find(b"{") :])
    if b"\0" in first_line or first_line.startswith(pickle.PROTO):
        return first_line[:_MAGIC_BYTES]  # Not text, so the rest of the line is data.
    cells = re.split(r"[,;\s]+", first_line.decode("latin-1").strip())
    kinds = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
    is_header = suffix in (".csv", ".tsv") and not any(kinds)
    return cells if is_header else kinds


def _json_form(content: Any) -> object:
    """The keys at the top are the names of the inputs, and so no part of the form."""
    if isinstance(content, dict):
        return "by name", _entry_form(_first_filled(content.values()))
    return _entry_form(content)


def _entry_form(entry: Any) -> object:
    if isinstance(entry, dict):
        return tuple(sorted(entry))
    if isinstance(entry, list):
        return "list", _entry_form(_first_filled(entry))
    return type(entry)


def _first_filled(entries: Any) -> Any:
    return next((entry for entry in entries if entry is not None and entry != []), None)


def _read_json(path: Path) -> Any:
    if path.stat().st_size > _MAX_JSON_BYTES:
        raise ValueError("too large to compare")
    return json.loads(path.read_bytes())


def _first_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8", errors="replace") as file:
        lines = iter(lambda: file.readline(_HEAD_BYTES), "")
        return list(itertools.islice(lines, _ROWS_COMPARED))


_RECOGNIZERS: dict[str, Callable[[Path], bool]] = {
    ".csv": _is_csv_output,
    ".json": _is_json_output,
    ".txt": _is_box_results,
    ".npz": _is_array_file,
    ".keras": _is_model_file,
    ".onnx": _is_model_file,
    ".tflite": _is_model_file,
    ".safetensors": _is_weights_file,
    ".png": _is_picture,
    ".jpg": _is_picture,
    ".jpeg": _is_picture,
    ".pdf": _is_picture,
}
