"""Writes Fashion-MNIST's images as class folders of point clouds, for the `points` task.

Usage: python tools/fashion_clouds.py IDX_FOLDER OUTPUT
Each pixel that is not black is a point: x, y and its intensity, all from 0 to 1.
"""

import argparse
from pathlib import Path

import numpy as np

from tftrain.tasks.image.idx import read_idx


def main() -> None:
    """Writes OUTPUT/SPLIT/CLASS/NUMBER.npy for every image."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    for split, stem in (("train", "train"), ("test", "t10k")):
        images = read_idx(options.source / f"{stem}-images-idx3-ubyte.gz", 3)
        labels = read_idx(options.source / f"{stem}-labels-idx1-ubyte.gz", 1)
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            rows, columns = np.nonzero(image)
            cloud = np.column_stack([columns / 27, 1 - rows / 27, image[rows, columns] / 255])
            folder = options.output / split / str(label)
            folder.mkdir(parents=True, exist_ok=True)
            np.save(folder / f"{number:05d}.npy", cloud.astype(np.float32))


if __name__ == "__main__":
    main()
