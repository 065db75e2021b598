"""Chooses how to read a data set of people's actions: as AVA's files, or as tables."""

from pathlib import Path

from ml_collections import ConfigDict

from tftrain.errors import InputError, suggestion
from tftrain.tasks.action.annotation_files import AnnotationFiles
from tftrain.tasks.action.ava_layout import AvaLayout
from tftrain.tasks.action.base_layout import ActionLayout
from tftrain.tasks.action.table_columns import is_action_table
from tftrain.tasks.action.table_layout import TableLayout

_LAYOUTS = ("auto", "ava", "table")


def find_layout(root: Path, data: ConfigDict) -> ActionLayout:
    """Returns the layout that `data.layout` names, or else the one that suits the annotations."""
    name = data.get("layout", "auto")
    if name not in _LAYOUTS:
        raise InputError(
            f"data.layout is {name}, which the action task does not know."
            f"{suggestion(name, _LAYOUTS)} Choose one of: {', '.join(_LAYOUTS)}."
        )
    files = AnnotationFiles(root, data)
    if name == "auto":
        name = "table" if is_action_table(files.main, data.get("path_column", "")) else "ava"
    return TableLayout(files, data) if name == "table" else AvaLayout(files, data)
