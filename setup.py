"""Packaging. Tool settings are in pyproject.toml."""

import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "tftrain/__init__.py").read_text())[0]
RECIPES = [f"tftrain.configs.{path.name}" for path in HERE.glob("configs/[a-z]*") if path.is_dir()]

setup(
    name="tftrain",
    version=VERSION,
    description="A multi-tower TensorFlow 2 trainer in which a config and a seed define a run",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[*find_packages(include=["tftrain*"]), "tftrain.configs", *RECIPES],
    package_dir={"tftrain.configs": "configs"},
    package_data={
        "tftrain": ["py.typed"],
        "tftrain.rundir": ["*.json"],
        "tftrain.configs": ["*.flags"],
    },
    entry_points={"console_scripts": ["tftrain = tftrain.__main__:main"]},
    license="Apache-2.0",
    # Keras and TensorFlow are held to the tested minor versions: see tftrain/internals.py.
    install_requires=[
        "absl-py>=2.1",
        "ai-edge-litert>=2.1; sys_platform != 'win32'",
        "av>=18",
        "filelock>=4.7",
        "google-crc32c>=1.6",
        "h5py>=3.11",
        "huggingface_hub>=1",
        "keras>=3.16,<3.17",
        "ml-collections>=1.1",
        "ml-dtypes>=0.5",
        "numpy>=2.2",
        "opencv-python-headless>=4.10",
        "pandas>=2.2",
        "pillow>=11.3",
        "protobuf>=5.28",
        "pypcd4>=1.4",
        "safetensors>=0.8",  # For bfloat16.
        "simplejpeg>=1.8",
        "tensorboard>=2.22",
        "tensorflow>=2.22,<2.23",
        "tqdm>=4.66",
        "trimesh>=4.4",
        "typing-extensions>=4.4",
    ],
    extras_require={
        "gpu": ["tensorflow[and-cuda]>=2.22,<2.23"],
        "array-record": ["array-record>=0.8"],
        "gcs": ["gcsfs>=2025.9"],
        "onnx": ["onnxruntime>=1.20", "tf2onnx>=1.17"],
        "parquet": ["pyarrow>=17"],
        "s3": ["s3fs>=2025.9"],
        "dev": [
            "array-record",
            "flask",  # This and the next are for moto's server.
            "flask-cors",
            "hypothesis",
            "import-linter>=2.18",
            "matplotlib",
            "mlflow-skinny>=3",  # For the manual's example of a callback.
            "moto[s3]",
            "mypy",
            "nvidia-cuda-nvcc-cu12; sys_platform == 'linux'",  # For simulated GPUs.
            "onnxruntime",
            "psutil",
            "py-spy",
            "pyarrow",
            "pytest",
            "pytest-xdist",
            "ruff",
            "s3fs",
            "scikit-learn",
            "scipy",
            "shapely",
            "tf2onnx",
        ],
    },
)
