"""Video classification."""

from typing import TYPE_CHECKING

from tftrain.tasks import lazy_task_class

if TYPE_CHECKING:
    from tftrain.tasks.video.task import VideoTask as VideoTask

__getattr__ = lazy_task_class(__name__)
