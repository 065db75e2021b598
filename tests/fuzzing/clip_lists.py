"""The lists of UCF101 and of HMDB51. A form feed separates the three files."""

from tftrain.tasks.video.layouts import read_hmdb51, read_ucf101

_NAMES = ("classInd.txt", "trainlist01.txt", "eat_test_split1.txt")


def samples():
    return [b"1 Run\r\n2 Jump\r\n\fJump/j.avi 2\r\nRun/r.avi\r\n\fe [1].avi 1 \nh.avi 0 \n"]


def parse(data, folder):
    for name, content in zip(_NAMES, (data + b"\f\f").split(b"\f"), strict=False):
        (folder / name).write_bytes(content)
    read_hmdb51(folder, "train", fold=1)
    read_ucf101(folder, "train", fold=1)
