"""Caffe2's pickles of arrays, in the protocols that store an array differently."""

import pickle

import numpy as np

from tests.fuzzing.pytorch import read

BLOBS = {
    "gpu_0/conv1_w": np.ones((2, 3, 1, 1), np.float32),
    "last_out_L2_b": np.ones(2, ">f8"),
    "lr": np.float32(0.1),
    "tags": [{1}, frozenset("a"), range(2), np.array(["text"])],
}


def samples():
    return [pickle.dumps({"blobs": BLOBS}, protocol) for protocol in (0, 2, 4, 5)]


def parse(data, folder):
    read(data, folder / "weights.pkl")
