"""Classification of point clouds."""

from typing import TYPE_CHECKING

from tftrain.tasks import lazy_task_class

if TYPE_CHECKING:
    from tftrain.tasks.points.task import PointsTask as PointsTask

__getattr__ = lazy_task_class(__name__)
