"""PyTorch's side of the race of probes: transformers computes DINOv2's features of a folder."""

import time
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import workloads
from benchmarks.workloads import Result

_MODEL = "facebook/dinov2-small"
_RESIZE = 256
_CROP = 224
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
_BATCH_SIZES = (1, 4, 8, 16, 32)
_TRIAL_IMAGES = 32


def extract(root: str) -> Result:
    """Times one pass at its fastest batch size, without the start-up and that search."""
    import torch
    import transformers

    model = transformers.Dinov2Model.from_pretrained(_MODEL).eval()
    paths = sorted(Path(root).glob("*/*/*"))

    def features_of(some: list[Path], batch_size: int) -> None:
        for start in range(0, len(some), batch_size):
            pixels = np.stack([_prepared(path) for path in some[start : start + batch_size]])
            with torch.inference_mode():
                tokens = model(torch.from_numpy(pixels).permute(0, 3, 1, 2)).last_hidden_state
                torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)

    def trial_seconds(batch_size: int) -> float:
        return workloads.seconds(lambda: features_of(paths[:_TRIAL_IMAGES], batch_size))

    trial_seconds(1)
    batch_size = min(_BATCH_SIZES, key=trial_seconds)
    started = time.perf_counter()
    features_of(paths, batch_size)
    return {"seconds": [time.perf_counter() - started], "batch_size": batch_size}


def _prepared(path: Path) -> np.ndarray:
    image = Image.open(path).convert("RGB")
    width, height = (round(side * _RESIZE / min(image.size)) for side in image.size)
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    top = (height - _CROP) // 2
    left = (width - _CROP) // 2
    crop = pixels[top : top + _CROP, left : left + _CROP]
    return (crop / np.float32(255) - _MEAN) / _DEVIATION


if __name__ == "__main__":
    workloads.serve(extract)
