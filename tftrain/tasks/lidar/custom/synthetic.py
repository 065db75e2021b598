"""Generated yards with pallets, forklifts and people all round a sensor."""

from pathlib import Path

import numpy as np

from tftrain.geometry import BOX_COLUMNS, collisions
from tftrain.tasks.lidar.custom.frames import boxes_for_model

# The length, width and height, in metres.
_SIZES = {"forklift": (2.8, 1.3, 2.1), "pallet": (1.2, 0.8, 1.0), "person": (0.6, 0.6, 1.75)}
_OBJECTS_PER_CLASS = 3
_FLOOR_Z = -1.2
_RADIUS = 12
_FLOOR_POINTS = 4000
_OBJECT_POINTS = 150


def write_yards(root: Path, counts: tuple[int, int] = (80, 20)) -> None:
    """Writes scans with an intensity from 0 to 255. `counts` are those of train and val."""
    for folder in ("ImageSets", "points", "labels"):
        (root / folder).mkdir(parents=True)
    train_count, val_count = counts
    names = [f"{number:06d}" for number in range(train_count + val_count)]
    (root / "ImageSets/train.txt").write_text("\n".join(names[:train_count]) + "\n")
    (root / "ImageSets/val.txt").write_text("\n".join(names[train_count:]) + "\n")

    rng = np.random.default_rng(0)
    for name in names:
        classes, boxes = _draw_objects(rng)
        floor = np.column_stack(
            [
                rng.uniform(-_RADIUS, _RADIUS, (_FLOOR_POINTS, 2)),
                rng.normal(_FLOOR_Z, 0.01, _FLOOR_POINTS),
            ]
        )
        xyz = np.concatenate([floor, *(_draw_surface(box, rng) for box in boxes)])
        points = np.column_stack([xyz, rng.integers(256, size=len(xyz))])
        np.save(root / f"points/{name}.npy", points.astype(np.float32))
        lines = []
        for label, box in zip(classes, boxes, strict=True):
            lines.append(" ".join(f"{value:.3f}" for value in box) + f" {label}\n")
        (root / f"labels/{name}.txt").write_text("".join(lines))


def _draw_objects(rng: np.random.Generator) -> tuple[list[str], np.ndarray]:
    """Draws a few of each class, and leaves out those that hit another."""
    classes = []
    boxes = np.zeros((0, BOX_COLUMNS))
    for name in [*_SIZES] * _OBJECTS_PER_CLASS:
        size = np.multiply(_SIZES[name], rng.uniform(0.9, 1.1, 3))
        x, y = rng.uniform(-0.8 * _RADIUS, 0.8 * _RADIUS, 2)
        box = np.array([[x, y, _FLOOR_Z + size[2] / 2, *size, rng.uniform(-np.pi, np.pi)]])
        if not collisions(boxes_for_model(box), boxes_for_model(boxes)).any():
            classes.append(name)
            boxes = np.vstack([boxes, box])
    return classes, boxes


def _draw_surface(box: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns points on the faces of a box, whose front half is lower."""
    cube = rng.uniform(-1, 1, (_OBJECT_POINTS, 3))
    axes = rng.integers(3, size=_OBJECT_POINTS)
    sides = np.where(axes == 2, 1, rng.choice([-1, 1], _OBJECT_POINTS))
    cube[np.arange(_OBJECT_POINTS), axes] = sides
    is_front = cube[:, 0] > 0
    cube[is_front, 2] = np.minimum(cube[is_front, 2], 0.3)
    along, across, up = (cube * box[3:6] * 0.49).T  # Just under half keeps them inside the box.
    cos = np.cos(box[6])
    sin = np.sin(box[6])
    return box[:3] + np.column_stack([along * cos - across * sin, along * sin + across * cos, up])
