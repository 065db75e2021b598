"""Generated meshes of simple solids, in ModelNet's layout."""

from pathlib import Path

import numpy as np
import trimesh

from tftrain.geometry import rotate

_SWAP_Y_AND_Z = [0, 2, 1]


def write_solids(root: Path, counts: tuple[int, int] = (100, 25)) -> None:
    """Writes five classes of .off files. `counts` are those of train and test in each class."""
    solids = {
        "box": trimesh.creation.box(extents=(1.6, 1.6, 1.6)),
        "cone": trimesh.creation.cone(radius=1, height=2, sections=16),
        "cylinder": trimesh.creation.cylinder(radius=1, height=2, sections=16),
        "sphere": trimesh.creation.icosphere(subdivisions=2),
        "torus": trimesh.creation.torus(
            major_radius=1, minor_radius=0.35, major_sections=12, minor_sections=8
        ),
    }
    rng = np.random.default_rng(0)
    for name, solid in solids.items():
        for split, count in zip(("train", "test"), counts, strict=True):
            folder = root / name / split
            folder.mkdir(parents=True)
            for number in range(count):
                _draw_variant(solid, rng).export(folder / f"{name}_{number:04d}.off")


def _draw_variant(solid: trimesh.Trimesh, rng: np.random.Generator) -> trimesh.Trimesh:
    """Stretches the solid along each axis, and rotates it about z, which is ModelNet's vertical."""
    stretched = solid.vertices * rng.uniform(0.6, 1.4, 3)
    rotated_about_y = rotate(stretched[:, _SWAP_Y_AND_Z], rng.uniform(0, 7))
    return trimesh.Trimesh(rotated_about_y[:, _SWAP_Y_AND_Z], solid.faces, process=False)
