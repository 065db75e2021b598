"""Label files of every task, and tables of actions."""

import contextlib
from pathlib import Path

from tftrain.data import faults
from tftrain.data.labels.label_files import labelled_files
from tftrain.data.labels.multi_label import read_headerless_tags, read_tag_column
from tftrain.data.labels.tables import read_table
from tftrain.errors import InputError
from tftrain.tasks.action.table import read_actions
from tftrain.tasks.action.table_columns import is_action_table

_SUFFIXES = ("jpg", "png")
_FILES = ("a.jpg", "b.jpg", "images/c.png", "frames/1.jpg")


def samples() -> list[bytes]:
    texts = [
        'My list\npath,label,note,split\na.jpg,cat,"one,\ntwo",train\nb.jpg,"dog",,val\n',
        "id;breed;onset\na;pug;0\nb;pug;1,5\nc;collie;2\n",
        '"a.jpg 0"\n"b.jpg 1"\n',
        "a.jpg\tcat\t0\t2\n/old/c.png\tdog\t1\t3\n",
        "frames 1 0\n",
        "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1.0\n",
        "image|tags\na.jpg|['x', 'y']\nb.jpg|x;z\n",
        'video,label,first,last,x,y,w,h,split\nv,run,0,9,1,2,"3,5",4,train\n',
        "id,video,class,frame,x1,y1,x2,y2\n1,v,run,0,1,2,3,4\n2,v,run,1,1,2,3,4\n",
        'video,label,start,end,boxes\nv,run,0,1,"[[1,2,3,4],[2,3,4,5]]"\n',
    ]
    return [text.encode() for text in texts] + [texts[0].encode("utf-16")]


def parse(data: bytes, folder: Path) -> None:
    root = folder / "tables"
    if not root.exists():
        for name in _FILES:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
    path = root / "train.csv"
    path.write_bytes(data)
    # As under `check`, a bad row does not end the reading.
    with faults.collecting():
        if is_action_table(path):
            read_actions(path, trust_pickle=False)
            return
        table = read_table(path, _SUFFIXES)
        with contextlib.suppress(InputError):
            labelled_files(table, root, _SUFFIXES, camera=True)
        if "labels" in table.columns:
            read_tag_column(table, table.columns["labels"], root, _SUFFIXES)
        else:
            if not table.header:
                with contextlib.suppress(InputError):
                    read_headerless_tags(table, root, _SUFFIXES)
            labelled_files(table, root, _SUFFIXES)
        table.describe()
