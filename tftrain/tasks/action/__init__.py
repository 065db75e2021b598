"""The actions of people in boxes."""

from typing import TYPE_CHECKING

from tftrain.tasks import lazy_task_class

if TYPE_CHECKING:
    from tftrain.tasks.action.task import ActionTask as ActionTask

__getattr__ = lazy_task_class(__name__)
