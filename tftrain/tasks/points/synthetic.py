"""Generated meshes of simple solids, in ModelNet's layout."""

from pathlib import Path

import numpy as np
import trimesh

from tftrain.geometry import rotate


def write_solids(root: Path, counts: tuple[int, int] = (100, 25)) -> None:
    rng, make = np.random.default_rng(0), trimesh.creation
    solids = {
        "box": make.box((1.6, 1.6, 1.6)),
        "cone": make.cone(1, 2, 16),
        "cylinder": make.cylinder(1, 2, 16),
        "sphere": make.icosphere(2),
        "torus": make.torus(1, 0.35, 12, 8),
    }
    for name, solid in solids.items():
        for split, count in zip(("train", "test"), counts, strict=True):
            (root / name / split).mkdir(parents=True)
            for number in range(count):
                stretched = solid.vertices * rng.uniform(0.6, 1.4, 3)
                vertices = rotate(stretched[:, [0, 2, 1]], rng.uniform(0, 7))[:, [0, 2, 1]]
                mesh = trimesh.Trimesh(vertices, solid.faces, process=False)
                mesh.export(root / name / split / f"{name}_{number:04d}.off")
