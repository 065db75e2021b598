"""Flagfiles, and the values that they give to config keys."""

from tftrain.config.task_spec import keys_of
from tftrain.flagfiles import read_flagfile

KEYS = keys_of("video")


def samples():
    return [
        b"# A note\n--config=video/small\n--workdir='my run' \\\n--config.seed 3  # lucky\n",
        b'\xef\xbb\xbf--config.data.resize = "(36, 48)"\r\n--config.train.steps=1e3\r\n--watch\r\n',
        b"--config.optimizer.lr=0.1\n--config.train.xla=auto\n--config.optimizer.name=adam\n",
    ]


def parse(data, folder):
    """Other flagfiles that it names are not followed, since they could be any file."""
    path = folder / "run.flags"
    path.write_bytes(data)
    for argument in read_flagfile(path):
        name, _, text = argument.partition("=")
        key = KEYS.get(name.removeprefix("--config."))
        if key:
            key.check(key.parse(text))
