"""Generated street scenes, in KITTI's layout."""

from pathlib import Path

import numpy as np

from tftrain.geometry import collisions, rotate
from tftrain.metrics.kitti import Objects
from tftrain.tasks.lidar import kitti

_SIZES = {"car": (4.0, 1.5, 1.7), "pedestrian": (0.8, 1.75, 0.6), "cyclist": (1.8, 1.7, 0.6)}
_ROAD = 1.65  # Metres below the camera.
_TO_CAMERA = np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]])
_TO_IMAGE = np.array([[720.0, 0, 620, 0], [0, 720, 180, 0], [0, 0, 1, 0]])


def write_streets(root: Path, counts: tuple[int, int] = (160, 40)) -> None:
    rng = np.random.default_rng(0)
    for folder in ("ImageSets", "training/velodyne", "training/calib", "training/label_2"):
        (root / folder).mkdir(parents=True)
    names = [f"{number:06d}" for number in range(sum(counts))]
    for split, part in (("train", names[: counts[0]]), ("val", names[counts[0] :])):
        (root / f"ImageSets/{split}.txt").write_text("\n".join(part) + "\n")
    matrices = {"P2": _TO_IMAGE, "R0_rect": np.eye(3), "Tr_velo_to_cam": _TO_CAMERA}
    calibration = "".join(f"{key}: {' '.join(map(str, x.flat))}\n" for key, x in matrices.items())
    for name in names:
        objects = _place_objects(rng)
        xyz = np.concatenate([_road(rng), *(_surface(box, rng) for box in objects.boxes)])
        scan = np.column_stack([xyz @ _TO_CAMERA[:, :3], rng.random(len(xyz))])
        scan.astype("<f4").tofile(root / f"training/velodyne/{name}.bin")
        (root / f"training/calib/{name}.txt").write_text(calibration)
        kitti.write_objects(root / f"training/label_2/{name}.txt", objects, False)


def _place_objects(rng: np.random.Generator) -> Objects:
    types, boxes = [], np.zeros((0, 7))
    for name in ["car"] * rng.integers(2, 7) + ["pedestrian", "cyclist"]:
        size, z = np.multiply(_SIZES[name], rng.uniform(0.9, 1.1, 3)), rng.uniform(8, 38)
        box = [z * rng.uniform(-0.6, 0.6), _ROAD - size[1] / 2, z, *size, rng.uniform(-3.14, 3.14)]
        if not collisions(np.array([box]), boxes).any():
            types.append(name)
            boxes = np.vstack([boxes, box])
    calibration, zeros = kitti.Calibration(_TO_CAMERA, _TO_IMAGE), np.zeros(len(boxes))
    seen = kitti.as_objects(np.array(types), boxes, zeros, calibration, (1242, 375))
    return Objects(seen.types, zeros, zeros, seen.alpha, seen.rectangles, boxes, zeros)


def _road(rng: np.random.Generator, count: int = 6000) -> np.ndarray:
    z = 5 + 40 * rng.random(count) ** 2
    return np.column_stack([z * rng.uniform(-0.85, 0.85, count), rng.normal(_ROAD, 0.02, count), z])


def _surface(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points on the sides and the top. The front is lower, which shows the heading."""
    count = int(1500 * box[3] / box[2])
    unit, axes = rng.uniform(-1, 1, (count, 3)), rng.integers(3, size=count)
    unit[np.arange(count), axes] = np.where(axes == 1, -1, rng.choice([-1, 1], count))
    unit[:, 1] = np.where(unit[:, 0] > 0.4, np.maximum(unit[:, 1], -0.1), unit[:, 1])
    return box[:3] + rotate(unit * box[3:6] * 0.49, box[6])
