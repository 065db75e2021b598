"""What the server that forks the tests' child processes imports, so that no child has to.

It holds libraries only: a child must be able to show that it works without tftrain.
"""

import gc
import importlib

_LIBRARIES = (
    "tensorflow",
    "keras",
    "tensorboard.plugins.hparams.api",
    "filelock",
    "huggingface_hub",
    "ml_collections",
    "tqdm",
)

# Collecting among the million objects of these imports finds nothing, and in a child it would
# copy every page that holds one.
gc.disable()
for _library in _LIBRARIES:
    importlib.import_module(_library)
gc.freeze()
gc.enable()
