"""Records what PyTorch and torchvision compute, for tests that then need neither.

Usage, in an environment with torch, torchvision, safetensors and huggingface_hub:
    python tools/torch_reference.py

It writes tests/data/. Random weights are not stored: `seeded_weights` makes them again.
"""

import collections
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[1] / "tests" / "data"
IMAGE_SHAPE, CLIP_SHAPE = (2, 64, 64, 3), (2, 6, 36, 32, 3)


def seeded_pixels(shape: Sequence[int]) -> np.ndarray:
    return np.random.RandomState(0).randint(0, 256, shape).astype(np.float32)


def seeded_weights(shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """Weights that keep activations near 1, with batch norms that are far from the identity."""
    rng = np.random.RandomState(1)  # Unlike a Generator's, its stream is fixed for good.
    weights = {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            value = rng.uniform(-2, 2, shape) / np.sqrt(np.prod(shape[1:]))
        else:
            is_scale = name.endswith(("weight", "running_var"))
            value = rng.uniform(0.5, 1.5, shape) if is_scale else rng.uniform(-0.2, 0.2, shape)
        weights[name] = np.asarray(value, np.float32)
    return weights


def _logits(model: Any, shape: Sequence[int], preset: Any) -> list[list[float]]:
    import torch

    pixels = (seeded_pixels(shape) / 255 - preset.mean) / preset.std
    with torch.no_grad():
        return (
            model.eval()(torch.tensor(np.moveaxis(pixels, -1, 1)).float())
            .double()
            .numpy()
            .round(5)
            .tolist()
        )


def _video_models() -> dict[str, Any]:
    import torch
    from torchvision.models.video import resnet

    caffe2 = resnet.r2plus1d_18(num_classes=5)
    for block in (x for x in caffe2.modules() if isinstance(x, resnet.BasicBlock)):
        width = block.conv2[1].num_features
        block.conv2[0] = resnet.Conv2Plus1D(width, width, 27 * width * width // (12 * width))
    for norm in (x for x in caffe2.modules() if isinstance(x, torch.nn.BatchNorm3d)):
        norm.eps = 1e-3
    makers, stem = [resnet.Conv2Plus1D] * 4, resnet.R2Plus1dStem
    return {
        "r2plus1d_18": resnet.r2plus1d_18(num_classes=5),
        "r2plus1d_18_caffe2": caffe2,
        "r2plus1d_50": resnet.VideoResNet(resnet.Bottleneck, makers, [3, 4, 6, 3], stem, 5),
        "r3d_18": resnet.r3d_18(num_classes=5),
        "mc3_18": resnet.mc3_18(num_classes=5),
    }


def _write_files() -> None:
    """One small state dict in each of PyTorch's formats, with views, shared storage and halves."""
    import torch

    whole = torch.arange(12.0).reshape(3, 4)
    tensors = {"whole": whole, "turned": whole.T, "part": whole[1:, 2], "half": whole.half()}
    tensors |= {"brain": whole.bfloat16(), "count": torch.tensor(7)}
    saved = collections.OrderedDict(tensors, parameter=torch.nn.Parameter(whole + 1))
    torch.save({"epoch": 3, "state_dict": saved}, FOLDER / "zip.pth")
    torch.save(saved, FOLDER / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(torch.nn.ReLU(), FOLDER / "module.pth")


def main() -> None:
    import huggingface_hub
    import safetensors.torch
    import torch
    from torchvision import models

    reference: dict[str, Any] = {}
    for name, model in _video_models().items():
        shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
        model.load_state_dict({k: torch.tensor(x) for k, x in seeded_weights(shapes).items()})
        preset = models.video.R3D_18_Weights.DEFAULT.transforms()
        reference[name] = {"shapes": shapes, "logits": _logits(model, CLIP_SHAPE, preset)}
    for name in ("resnet18", "resnet50"):
        model = getattr(models, name)()
        path = huggingface_hub.hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors")
        model.load_state_dict(safetensors.torch.load_file(path))
        preset = models.ResNet18_Weights.DEFAULT.transforms()
        reference[name] = {"logits": _logits(model, IMAGE_SHAPE, preset)}
    (FOLDER / "torch_reference.json").write_text(json.dumps(reference) + "\n")
    _write_files()


if __name__ == "__main__":
    main()
