"""3D detection in lidar scans."""

from typing import TYPE_CHECKING

from tftrain.tasks import lazy_task_class

if TYPE_CHECKING:
    from tftrain.tasks.lidar.task import LidarTask as LidarTask

__getattr__ = lazy_task_class(__name__)
