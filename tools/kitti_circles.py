"""Makes full circles in the sensor's frame from KITTI's frames, in the layout of lidar/custom.

Usage: python tools/kitti_circles.py KITTI OUTPUT

KITTI labels only what its camera sees, about a quarter of the circle. So each scan joins that part
of four frames of one split, turned by right angles. The classes get other names, and the
intensity goes from 0 to 255. It uses none of tftrain's code, so that it also tests that code.
"""

import sys
from pathlib import Path

import numpy as np

CLASSES = {"Car": "tug", "Van": "shuttle", "Pedestrian": "worker", "Cyclist": "courier"}
_QUARTERS = 4


def read_quarter(training: Path, name: str) -> tuple[np.ndarray, list[tuple[np.ndarray, str]]]:
    """Returns a frame's points within 45 degrees of ahead, and its boxes in the sensor's frame."""
    points = np.fromfile(training / f"velodyne/{name}.bin", "<f4").reshape(-1, 4)
    points = points[points[:, 0] > np.abs(points[:, 1])]
    lines = (training / f"calib/{name}.txt").read_text().strip().splitlines()
    matrices = {line.split(":")[0]: np.array(line.split()[1:], float) for line in lines}
    to_camera = matrices["R0_rect"].reshape(3, 3) @ matrices["Tr_velo_to_cam"].reshape(3, 4)
    to_sensor = np.linalg.inv(np.vstack([to_camera, (0, 0, 0, 1)]))
    objects = []
    for line in (training / f"label_2/{name}.txt").read_text().splitlines():
        kind, *numbers = line.split()
        height, width, length, x, y, z, yaw = map(float, numbers[7:14])
        centre = (to_sensor @ (x, y - height / 2, z, 1))[:3]
        if kind in CLASSES:
            objects.append(
                (np.array([*centre, length, width, height, -yaw - np.pi / 2]), CLASSES[kind])
            )
    return points, objects


def turned(rows: np.ndarray, angle: float) -> np.ndarray:
    """Turns the first two columns of [..., n] from x towards y."""
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return np.concatenate([rows[..., :2] @ rotation, rows[..., 2:]], -1)


def write_circles(kitti: Path, output: Path) -> None:
    """Writes a scan for each frame. Each frame is in four scans, once in each direction."""
    for folder in ("points", "labels", "ImageSets"):
        (output / folder).mkdir(parents=True)
    for split in ("train", "val"):
        names = (kitti / f"ImageSets/{split}.txt").read_text().split()
        (output / f"ImageSets/{split}.txt").write_text("\n".join(names) + "\n")
        for number, name in enumerate(names):
            clouds = []
            lines = []
            for quarter in range(_QUARTERS):
                source = names[(number + quarter * len(names) // _QUARTERS) % len(names)]
                points, objects = read_quarter(kitti / "training", source)
                angle = quarter * np.pi / 2
                clouds.append(turned(points, angle) * (1, 1, 1, 255))
                for box, label in objects:
                    numbers = turned(box, angle)
                    numbers[6] += angle
                    lines.append(" ".join(f"{value:.3f}" for value in numbers) + f" {label}\n")
            np.save(output / f"points/{name}.npy", np.concatenate(clouds).astype(np.float32))
            (output / f"labels/{name}.txt").write_text("".join(lines))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_circles(Path(sys.argv[1]), Path(sys.argv[2]))
