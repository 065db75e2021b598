"""TFRecord and tar shards, plain or gzipped."""

import gzip
import io
import tarfile

from tftrain.data.shards.tar import TarShard
from tftrain.data.shards.tfrecord import TFRecordShard

# One Example, as TensorFlow wrote it.
_TFRECORD = bytes.fromhex(
    "2300000000000000b09f77430a210a0f0a05696d61676512060a040a0261"
    "620a0e0a056c6162656c12051a030a010343d259f8"
)


def samples():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name in ("0.jpg", "0.cls", f"{'long/' * 30}1.jpg"):
            member = tarfile.TarInfo(name)
            member.size = 1
            archive.addfile(member, io.BytesIO(b"7"))
    tar = file.getvalue()[: 10 * tarfile.BLOCKSIZE]
    return [2 * _TFRECORD, gzip.compress(_TFRECORD, mtime=0), tar]


def parse(data, folder):
    path = folder / "train"
    path.write_bytes(data)
    shard = TarShard(path) if b"ustar" in data else TFRecordShard(path)
    shard._survey(shard.file, ["cls", "label"])
