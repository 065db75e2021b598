"""IDX files, plain or gzipped."""

import gzip
import struct

from tftrain.tasks.image.idx import read_idx


def samples():
    images = struct.pack(">4I", 0x803, 2, 3, 4) + bytes(range(24))
    return [images, gzip.compress(images, mtime=0)]


def parse(data, folder):
    path = folder / "train-images-idx3-ubyte"
    path.write_bytes(data)
    read_idx(path, rank=3)
