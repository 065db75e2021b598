from tests.tensorflow_setup import ordinary_kernels  # noqa: F401
