"""The networks of the shared workloads, in PyTorch."""

import itertools
from typing import Any

import torch
from torch import nn

from benchmarks import workloads


def network(name: str) -> nn.Module:
    """Builds the network of one of `workloads.STEPS`."""
    workload = workloads.STEPS[name]
    if name == "vit":
        return _Transformer(workload.batch_shape[1], workload.classes)
    return _residual_network(name, workload.classes)


class _TransformerBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_heads = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.from_heads = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.to_heads(x).unflatten(-1, (3, workloads.VIT_HEADS, -1))
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values)
        x = x + self.from_heads(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class _Transformer(nn.Module):
    def __init__(self, side: int, classes: int) -> None:
        super().__init__()
        width, patch = workloads.VIT_WIDTH, workloads.VIT_PATCH
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.positions = nn.Parameter(0.02 * torch.randn((side // patch) ** 2, width))
        self.class_token = nn.Parameter(0.02 * torch.randn(width))
        blocks = (_TransformerBlock(width) for _ in range(workloads.VIT_DEPTH))
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.head = nn.Linear(width, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.patches(x).flatten(2).transpose(1, 2) + self.positions
        tokens = torch.cat([self.class_token.expand(len(x), 1, -1), tokens], dim=1)
        return self.head(self.blocks(tokens)[:, 0])


class _ResidualBlock(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.branch(x).add_(self.shortcut(x)))


def _residual_network(name: str, classes: int) -> nn.Module:
    """Builds ResNet-18, R3D-18 or R(2+1)D-18."""
    is_2d = name == "resnet"
    layers = _unit(name, 3, workloads.STEM_MIDDLE_WIDTH, 64, side=7, space_stride=2)
    layers.append(nn.ReLU(inplace=True))
    if is_2d:
        layers.append(nn.MaxPool2d(3, stride=2, padding=1))
    for inputs, width in itertools.pairwise((64, *workloads.BLOCK_WIDTHS)):
        stride = width // inputs  # A block that doubles the width halves the size.
        middle = workloads.middle_width(inputs, width)
        branch = nn.Sequential(
            *_unit(name, inputs, middle, width, space_stride=stride, time_stride=stride),
            nn.ReLU(inplace=True),
            *_unit(name, width, middle, width),
        )
        shortcut = nn.Sequential()
        if stride > 1:
            shortcut.extend(_conv_norm(inputs, width, (1, 1) if is_2d else (1, 1, 1), stride))
        layers.append(_ResidualBlock(branch, shortcut))
    pool = nn.AdaptiveAvgPool2d(1) if is_2d else nn.AdaptiveAvgPool3d(1)
    return nn.Sequential(*layers, pool, nn.Flatten(), nn.Linear(512, classes))


def _unit(
    name: str,
    inputs: int,
    middle: int,
    outputs: int,
    *,
    side: int = 3,
    space_stride: int = 1,
    time_stride: int = 1,
) -> list[nn.Module]:
    """Returns one convolution of the named network. Only R(2+1)D's has a middle."""
    if name == "resnet":
        return _conv_norm(inputs, outputs, (side, side), space_stride)
    if name == "r3d":
        strides = (time_stride, space_stride, space_stride)
        return _conv_norm(inputs, outputs, (3, side, side), strides)
    spatial = _conv_norm(inputs, middle, (1, side, side), (1, space_stride, space_stride))
    temporal = _conv_norm(middle, outputs, (3, 1, 1), (time_stride, 1, 1))
    return [*spatial, nn.ReLU(inplace=True), *temporal]


def _conv_norm(inputs: int, outputs: int, kernel: tuple[int, ...], strides: Any) -> list[nn.Module]:
    conv = nn.Conv3d if len(kernel) == 3 else nn.Conv2d
    norm = nn.BatchNorm3d if len(kernel) == 3 else nn.BatchNorm2d
    padding = [size // 2 for size in kernel]
    return [conv(inputs, outputs, kernel, strides, padding, bias=False), norm(outputs)]
