"""Generated street scenes, in KITTI's layout."""

import dataclasses
from pathlib import Path

import numpy as np

from tftrain.geometry import BOX_COLUMNS, CENTRE, LENGTH, SIZE, YAW, X, Y, Z, collisions, rotate
from tftrain.metrics.kitti import Objects
from tftrain.tasks.lidar import kitti

# The length, height and width, in metres.
_SIZES = {"car": (4.0, 1.5, 1.7), "pedestrian": (0.8, 1.75, 0.6), "cyclist": (1.8, 1.7, 0.6)}
_ROAD_Y = 1.65
_ROAD_POINTS = 6000
_OBJECT_DENSITY = 1500  # An object has this many points, times its length over its distance.
_CALIBRATION = kitti.Calibration(
    to_camera=np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]]),
    to_image=np.array([[720.0, 0, 620, 0], [0, 720, 180, 0], [0, 0, 1, 0]]),
)


def write_streets(root: Path, counts: tuple[int, int] = (160, 40)) -> None:
    """Writes frames of a flat road with boxes on it. `counts` are those of train and val."""
    for folder in ("ImageSets", "training/velodyne", "training/calib", "training/label_2"):
        (root / folder).mkdir(parents=True)
    train_count, val_count = counts
    names = [f"{number:06d}" for number in range(train_count + val_count)]
    (root / "ImageSets/train.txt").write_text("\n".join(names[:train_count]) + "\n")
    (root / "ImageSets/val.txt").write_text("\n".join(names[train_count:]) + "\n")

    rng = np.random.default_rng(0)
    calibration = _calibration_text()
    for name in names:
        objects = _draw_objects(rng)
        _draw_scan(objects, rng).astype("<f4").tofile(root / f"training/velodyne/{name}.bin")
        (root / f"training/calib/{name}.txt").write_text(calibration)
        kitti.write_objects(root / f"training/label_2/{name}.txt", objects, are_results=False)


def _calibration_text() -> str:
    matrices = {
        "P2": _CALIBRATION.to_image,
        "R0_rect": np.eye(3),
        "Tr_velo_to_cam": _CALIBRATION.to_camera,
    }
    lines = []
    for key, matrix in matrices.items():
        numbers = " ".join(map(str, matrix.flat))
        lines.append(f"{key}: {numbers}\n")
    return "".join(lines)


def _draw_objects(rng: np.random.Generator) -> Objects:
    """Draws a few cars, a pedestrian and a cyclist, and leaves out those that hit another."""
    types = []
    boxes = np.zeros((0, BOX_COLUMNS))
    car_count = rng.integers(2, 7)
    for name in ["car"] * car_count + ["pedestrian", "cyclist"]:
        length, height, width = np.multiply(_SIZES[name], rng.uniform(0.9, 1.1, 3))
        z = rng.uniform(8, 38)
        x = z * rng.uniform(-0.6, 0.6)
        yaw = rng.uniform(-3.14, 3.14)
        box = np.array([[x, _ROAD_Y - height / 2, z, length, height, width, yaw]])
        if not collisions(box, boxes).any():
            types.append(name)
            boxes = np.vstack([boxes, box])
    zeros = np.zeros(len(boxes))
    objects = kitti.as_objects(np.array(types), boxes, zeros, _CALIBRATION, kitti.USUAL_IMAGE_SIZE)
    # The boxes are those drawn, since wrapping a yaw changes its last bits.
    return dataclasses.replace(objects, truncation=zeros, occlusion=zeros, boxes=boxes)


def _draw_scan(objects: Objects, rng: np.random.Generator) -> np.ndarray:
    """Returns [n, 4] in the sensor's frame, with random reflectance."""
    road = _draw_road(rng)
    surfaces = [_draw_surface(box, rng) for box in objects.boxes]
    xyz = np.concatenate([road, *surfaces])
    rotation = _CALIBRATION.to_camera[:, :3]  # From the right, it applies its inverse.
    return np.column_stack([xyz @ rotation, rng.random(len(xyz))])


def _draw_road(rng: np.random.Generator) -> np.ndarray:
    """Returns points across the camera's view, which thin out with distance."""
    z = 5 + 40 * rng.random(_ROAD_POINTS) ** 2
    x = z * rng.uniform(-0.85, 0.85, _ROAD_POINTS)
    y = rng.normal(_ROAD_Y, 0.02, _ROAD_POINTS)
    return np.column_stack([x, y, z])


def _draw_surface(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns points on the sides and the top of a box."""
    count = int(_OBJECT_DENSITY * box[LENGTH] / box[Z])
    # Points of the cube [-1, 1]^3, each pushed along one axis onto a face. The top is y = -1.
    cube = rng.uniform(-1, 1, (count, 3))
    axes = rng.integers(3, size=count)
    sides = rng.choice([-1, 1], count)
    cube[np.arange(count), axes] = np.where(axes == Y, -1, sides)
    # The front is lower, like a bonnet, which shows the heading.
    is_front = cube[:, X] > 0.4
    cube[is_front, Y] = np.maximum(cube[is_front, Y], -0.1)
    # Just under half of the size keeps the points inside the box.
    return box[CENTRE] + rotate(cube * box[SIZE] * 0.49, box[YAW])
