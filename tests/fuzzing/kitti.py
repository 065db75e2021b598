"""KITTI's labels, results, calibrations, planes, lists and scans, and point clouds as text.

A file's first byte chooses its reader.
"""

import functools

import numpy as np

from tftrain.tasks.lidar import kitti
from tftrain.tasks.lidar.labels import BoxCensus
from tftrain.tasks.points.decode import read_cloud

LABEL = b"Car 0.00 0 -1.65 884.52 178.31 956.41 240.18 1.5 1.6 2.5 8.48 1.75 19.96 -1.25"
DONT_CARE = b"DontCare -1 -1 -10 503 169 590 190 -1 -1 -1 -1000 -1000 -1000 -10"
CALIBRATION = (
    b"P2: 720 0 620 0 0 720 180 0 0 0 1 0\n"
    b"R0_rect: 1 0 0 0 1 0 0 0 1\n"
    b"Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
)
SCAN = np.random.default_rng(0).uniform((5, -9, -2, 0), (40, 9, 0, 1), (40, 4)).astype("<f4")


def read_boxes(path, *, are_results):
    objects = kitti.read_objects(path, are_results=are_results)
    BoxCensus([objects], ["car"]).warnings(path, are_scored=True)


read_text_cloud = functools.partial(read_cloud, mesh_points=0)

READERS_AND_SAMPLES = [
    (functools.partial(read_boxes, are_results=False), LABEL + b"\n" + DONT_CARE),
    (functools.partial(read_boxes, are_results=True), LABEL + b" 0.9\n"),
    (kitti.read_calibration, CALIBRATION),
    (kitti.read_plane, b"# Plane\nWidth 4\nHeight 1\n0 -1 0 1.65\n"),
    (kitti.read_frame_list, b'000007\n8\n"night-1.bin",\n'),
    (kitti.read_scan, SCAN.tobytes()),
    (read_text_cloud, b"2\n# A comment\n0 1.5 2 9\nnan 4 5 9\n"),
    (read_text_cloud, b'id;x;y;z\r\n1;0,5;"1,5";2\r\n2;3;4;5\r\n'),
]


def samples():
    return [bytes([index]) + sample for index, (_, sample) in enumerate(READERS_AND_SAMPLES)]


def parse(data, folder):
    read, _ = READERS_AND_SAMPLES[sum(data[:1]) % len(READERS_AND_SAMPLES)]
    path = folder / "000000.txt"
    path.write_bytes(data[1:])
    read(path)
