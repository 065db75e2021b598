"""What the server that forks commands imports, so that no command has to."""

import gc
import importlib
import os

from tftrain import runtime

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Collecting among these imports' objects finds nothing, and would copy their pages in each fork.
gc.disable()
with runtime.held_stderr():
    importlib.import_module("tftrain.engine.training.trainer")
gc.freeze()
gc.enable()
