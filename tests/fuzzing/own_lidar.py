"""The labels and results of one's own sensor."""

from tftrain.data import faults
from tftrain.tasks.lidar.custom.labels import read_objects


def samples():
    return [
        b"# Hall 3\n1.5 -2 0.25 4 2 1.5 0.5 cart\n",
        b'1,5;-2;0,25;4;2;1,5;0,5;"hand cart";0,9\n',
    ]


def parse(data, folder):
    path = folder / "scan.txt"
    path.write_bytes(data)
    with faults.collecting():
        read_objects(path)
        read_objects(path, are_results=True)
