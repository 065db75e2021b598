"""Writes Fashion-MNIST's images as class folders of point clouds, for the `points` task.

Usage: python tools/fashion_clouds.py IDX_FOLDER OUTPUT
Each pixel that is not black is a point: x, y and its intensity, all from 0 to 1.
"""

import argparse
from pathlib import Path

from support.real_data import write_fashion_clouds


def main() -> None:
    """Writes OUTPUT/SPLIT/CLASS/NUMBER.npy for every image."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    write_fashion_clouds(options.source, options.output, limits={})


if __name__ == "__main__":
    main()
