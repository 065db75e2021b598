"""Finds the images that `predict` is given: files, or records in shards."""

from pathlib import Path

from ml_collections import ConfigDict

from tftrain.data.images.decode import IMAGE_SUFFIXES
from tftrain.data.labels import folders
from tftrain.data.labels.listing import Listing
from tftrain.data.shards.layout import Media, unlabelled_records

IMAGES = Media("image", IMAGE_SUFFIXES)


def unlabelled_images(path: Path, data: ConfigDict) -> Listing:
    """Lists the images of a file or below a folder, all as the first class."""
    return unlabelled_records(path, data, IMAGES) or folders.unlabelled(path, IMAGE_SUFFIXES)
