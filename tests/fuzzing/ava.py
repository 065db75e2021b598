"""AVA's rows, label maps and lists of key frames."""

from pathlib import Path

from tftrain.data import faults
from tftrain.tasks.action import ava
from tftrain.tasks.action.label_map import read_label_map


def samples() -> list[bytes]:
    return [
        b"-a,0902,0.1,0.2,0.3,0.4,12,0\n-a,0903\n",
        b"Results\n-a;902;0,1;0,2;0,3;0,4;;0,9\n",
        b"score,label,x1,x2,y1,y2,note,timestamp,video\n0.5,3,0.1,0.2,0.3,0.4,fine,902,a\n",
        b"-a,0902\nb,903\n",
        b'# Classes\nitem { name: "sit (a \\"chair\\")" id: 1 }\nlabel {name: \'x\' label_id: 3}\n',
    ]


def parse(data: bytes, folder: Path) -> None:
    path = folder / "ava.csv"
    path.write_bytes(data)
    if b"{" in data:
        read_label_map(path)
        return
    # As under `check`, a bad row does not end the reading.
    with faults.collecting():
        ava.read_timestamps(path)
        ava.read_rows(path, scored=ava.has_scores(path), labelled=False)
        ava.read_rows(path, scored=True)
        rows, _ = ava.read_annotations(path)
        ava.as_boxes(rows)
