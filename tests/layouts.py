"""Opens a folder with a task's layout, and reads back what it found."""

from tests.configs import make_config
from tftrain.tasks.image.layouts import ImageLayout
from tftrain.tasks.reid.layouts import ReidLayout
from tftrain.tasks.video.layouts import VideoLayout

_LAYOUTS = {"image": ImageLayout, "reid": ReidLayout, "video": VideoLayout}


def open_layout(task, root, **keys):
    """Returns the task's layout of `root`, under its small recipe with these overrides."""
    return _LAYOUTS[task](root, make_config(f"{task}/small", **keys).data)


def paths_and_labels(layout, split):
    """Returns each example's path and its class index, or its multi-hot row."""
    listing = layout.listing(split)
    paths = [item.path for item in listing.items]
    labels = listing.labels(layout.classes()).tolist()
    return list(zip(paths, labels, strict=True))
