"""A multi-tower TensorFlow 2 trainer in which a config and a seed define a run.

These names are the public Python interface. Importing them does not import TensorFlow.
"""

from tftrain.config import default_config
from tftrain.config.declared_key import Key
from tftrain.data.shards.split import ShardSplit
from tftrain.errors import InputError, UnreadableError
from tftrain.task import Scorer, Split, Task

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Key",
    "Scorer",
    "ShardSplit",
    "Split",
    "Task",
    "UnreadableError",
    "default_config",
]
