"""Image classification."""

from typing import TYPE_CHECKING

from tftrain.tasks import lazy_task_class

if TYPE_CHECKING:
    from tftrain.tasks.image.task import ImageTask as ImageTask

__getattr__ = lazy_task_class(__name__)
