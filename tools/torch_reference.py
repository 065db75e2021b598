"""Records what PyTorch, torchvision and transformers compute, for tests that then need none.

Usage, in an environment with torch, torchvision and transformers:
    python tools/torch_reference.py

It writes tests/data/. Random weights are not stored: `seeded_weights` makes them again. The tests
import this module for that, so only the functions that need PyTorch import it.
"""

import collections
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(__file__).parents[1] / "tests" / "data"
IMAGE_SHAPE = (2, 64, 64, 3)
CLIP_SHAPE = (2, 6, 36, 32, 3)
CLASSES = 5  # Of the networks with random weights.
TRANSFORMERS_WIDTH = 8

_DECIMALS = 5


def seeded_pixels(shape: Sequence[int]) -> np.ndarray:
    """Returns random pixels in 0..255, which are the same at each call."""
    return np.random.RandomState(0).randint(0, 256, shape).astype(np.float32)


def seeded_weights(shapes: Mapping[str, Sequence[int]]) -> dict[str, np.ndarray]:
    """Returns a random state dict of these shapes, which is the same at each call.

    Its kernels keep activations near 1, and its batch norms are far from the identity.
    """
    rng = np.random.RandomState(1)  # Unlike a Generator's, its stream is fixed for good.
    weights = {}
    for name, shape in shapes.items():
        if len(shape) > 1:
            fan_in = np.prod(shape[1:])
            value = rng.uniform(-2, 2, shape) / np.sqrt(fan_in)
        elif name.endswith(("weight", "running_var")):
            value = rng.uniform(0.5, 1.5, shape)
        else:
            value = rng.uniform(-0.2, 0.2, shape)
        weights[name] = np.asarray(value, np.float32)
    return weights


def _logits(model: Any, shape: Sequence[int], preset: Any) -> list[list[float]]:
    """Returns a model's logits for `seeded_pixels`, normalised by the preset's mean and std."""
    import torch

    pixels = (seeded_pixels(shape) / 255 - preset.mean) / preset.std
    channels_first = torch.tensor(np.moveaxis(pixels, -1, 1)).float()
    with torch.no_grad():
        output = model.eval()(channels_first)
    logits = output if isinstance(output, torch.Tensor) else output.logits
    return logits.double().numpy().round(_DECIMALS).tolist()


def _seeded_record(model: Any, shape: Sequence[int], preset: Any) -> dict[str, Any]:
    """Gives a model random weights, and returns their shapes, its size and its logits."""
    import torch

    shapes = {name: list(value.shape) for name, value in model.state_dict().items()}
    weights = seeded_weights(shapes)
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return {
        "shapes": shapes,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "logits": _logits(model, shape, preset),
    }


def _video_models() -> dict[str, Any]:
    from torchvision.models.video import resnet

    r2plus1d_50 = resnet.VideoResNet(
        block=resnet.Bottleneck,
        conv_makers=[resnet.Conv2Plus1D] * 4,
        layers=[3, 4, 6, 3],
        stem=resnet.R2Plus1dStem,
        num_classes=CLASSES,
    )
    return {
        "r2plus1d_18": resnet.r2plus1d_18(num_classes=CLASSES),
        "r2plus1d_18_caffe2": _caffe2_r2plus1d_18(),
        "r2plus1d_50": r2plus1d_50,
        "r3d_18": resnet.r3d_18(num_classes=CLASSES),
        "mc3_18": resnet.mc3_18(num_classes=CLASSES),
    }


def _caffe2_r2plus1d_18() -> Any:
    """Returns torchvision's R(2+1)D with Caffe2's widths and batch-norm epsilon."""
    import torch
    from torchvision.models.video import resnet

    model = resnet.r2plus1d_18(num_classes=CLASSES)
    for module in model.modules():
        if isinstance(module, resnet.BasicBlock):
            # Caffe2 sizes the second convolution by its own input, and not by the block's.
            width = module.conv2[1].num_features
            middle = 27 * width * width // (9 * width + 3 * width)
            module.conv2[0] = resnet.Conv2Plus1D(width, width, middle)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm3d):
            module.eps = 1e-3
    return model


def _image_models() -> dict[str, Any]:
    import transformers
    from torchvision import models

    narrow_resnet18 = transformers.ResNetConfig(
        embedding_size=TRANSFORMERS_WIDTH,
        hidden_sizes=[TRANSFORMERS_WIDTH * 2**stage for stage in range(4)],
        depths=[2, 2, 2, 2],
        layer_type="basic",
        num_labels=CLASSES,
    )
    return {
        "resnet18": models.resnet18(num_classes=CLASSES),
        "resnet50": models.resnet50(num_classes=CLASSES),
        "transformers_resnet18": transformers.ResNetForImageClassification(narrow_resnet18),
    }


def _published_models() -> dict[str, Any]:
    """Returns trained networks, by their names on the Hugging Face Hub."""
    import huggingface_hub
    import safetensors.torch
    import transformers
    from torchvision import models

    published = {
        "timm/resnet18.a1_in1k": models.resnet18(),
        "timm/resnet50.a1_in1k": models.resnet50(),
    }
    for name, model in published.items():
        path = huggingface_hub.hf_hub_download(name, "model.safetensors")
        model.load_state_dict(safetensors.torch.load_file(path))
    name = "microsoft/resnet-50"
    published[name] = transformers.ResNetForImageClassification.from_pretrained(name)
    return published


def _write_logits() -> None:
    from torchvision import models

    kinetics = models.video.R3D_18_Weights.DEFAULT.transforms()
    imagenet = models.ResNet18_Weights.DEFAULT.transforms()
    reference = {}
    for name, model in _video_models().items():
        reference[name] = _seeded_record(model, CLIP_SHAPE, kinetics)
    for name, model in _image_models().items():
        reference[name] = _seeded_record(model, IMAGE_SHAPE, imagenet)
    for name, model in _published_models().items():
        reference[name] = {"logits": _logits(model, IMAGE_SHAPE, imagenet)}
    (FOLDER / "torch_reference.json").write_text(json.dumps(reference) + "\n")


def _write_saved_files() -> None:
    """Saves a state dict with views and half floats in both formats, and a whole module."""
    import torch

    matrix = torch.arange(12.0).reshape(3, 4)
    state_dict = collections.OrderedDict(
        matrix=matrix,
        transposed=matrix.T,
        column=matrix[1:, 2],
        float16=matrix.half(),
        bfloat16=matrix.bfloat16(),
        scalar=torch.tensor(7),
        parameter=torch.nn.Parameter(matrix + 1),
    )
    torch.save({"epoch": 3, "state_dict": state_dict}, FOLDER / "zip.pth")
    torch.save(state_dict, FOLDER / "legacy.pt", _use_new_zipfile_serialization=False)
    torch.save(torch.nn.ReLU(), FOLDER / "module.pth")


def main() -> None:
    """Writes all of the tests' files that come from PyTorch."""
    _write_logits()
    _write_saved_files()


if __name__ == "__main__":
    main()
