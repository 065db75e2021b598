"""The points task learns to classify clouds that it has not seen."""

import numpy as np

from tests.helpers import column, train

# Each class is a Gaussian cloud with these deviations along x, y and z.
SHAPES = {"ball": (1, 1, 1), "disc": (1, 0.2, 1), "rod": (0.2, 1, 0.2)}


def write_clouds(root):
    """Each cloud has its own position and size, which must not matter."""
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        for name, deviations in SHAPES.items():
            folder = root / split / name
            folder.mkdir(parents=True)
            for number in range(10):
                cloud = rng.normal(rng.uniform(-9, 9, 3), deviations, (100, 3))
                np.save(folder / f"{number}.npy", cloud * rng.uniform(0.1, 10))
    return root


def test_pointnet2_tells_balls_discs_and_rods_apart(tmp_path):
    run = train(
        tmp_path / "run",
        recipe="points/small",
        data__root=write_clouds(tmp_path / "clouds"),
        data__points=64,
        data__rotate=180,
        train__steps=80,
        train__batch_size=15,
        train__tower_size=15,
        eval__batch_size=30,
    )
    assert column(run, "top1", "eval")[-1] >= 0.9
