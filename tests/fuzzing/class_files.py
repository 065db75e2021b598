"""The file of class names that `data.classes` names."""

from tftrain.data.labels.class_files import read_class_file


def samples():
    return [b"class_name\ncat\ndog\n", b'id;name\r\n1;dog\r\n0;"cat"\r\n', b"0 cat\n1 dog\n"]


def parse(data, folder):
    path = folder / "classes.csv"
    path.write_bytes(data)
    read_class_file(path, lambda: ("0", "1"))
