"""Re-identification."""

from typing import TYPE_CHECKING

from tftrain.tasks import lazy_task_class

if TYPE_CHECKING:
    from tftrain.tasks.reid.task import ReidTask as ReidTask

__getattr__ = lazy_task_class(__name__)
