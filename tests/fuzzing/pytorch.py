"""PyTorch's files, in the zip format and the legacy one."""

import argparse
import collections
import zipfile

import numpy as np

from tests import torch_files
from tftrain.weights.prefixes import find_network
from tftrain.weights.torch_file import read_pickled_weights

VARIABLES = {"backbone/stem/conv/kernel": np.zeros((1, 1, 3, 2)), "head/bias": np.zeros(2)}
STATE_DICT = collections.OrderedDict(
    {"encoder.conv1.weight": np.ones((2, 3, 1, 1)), "fc.bias": np.ones(2)}
)
CHECKPOINT = {
    "model": STATE_DICT,
    "scheduler": {"milestones": collections.Counter([3])},
    "args": argparse.Namespace(rate=0.1),
    "teacher": torch_files.Module(),
}
PICKLE, STORAGES = torch_files.pickle_and_storages(CHECKPOINT)


def samples():
    return [
        PICKLE,
        torch_files.zip_of(PICKLE, STORAGES),
        torch_files.zip_of(PICKLE, STORAGES, zipfile.ZIP_DEFLATED),
        torch_files.as_legacy(CHECKPOINT),
    ]


def parse(data, folder):
    # A checksum would stop each change to a pickle inside an archive, so a bare one is packed here.
    if not data.startswith((b"PK", torch_files.LEGACY_HEADER[:4])):
        data = torch_files.zip_of(data, STORAGES)
    read(data, folder / "weights.pth")


def read(data, path):
    """Reads a file as far as a warm start does without a model, and touches each array's bytes."""
    path.write_bytes(data)
    contents = read_pickled_weights(path)
    for array in find_network(contents, VARIABLES, str(path)).arrays.values():
        array.tobytes()
