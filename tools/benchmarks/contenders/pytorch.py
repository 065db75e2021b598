"""PyTorch's side of the benchmark. It runs in an environment of its own."""

import itertools
import random
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import workloads
from benchmarks.workloads import Result


def step(model: str, devices: str, *, channels_last: bool) -> Result:
    """Times a step of one of the shared workloads."""
    workload = workloads.STEPS[model]
    device = "cuda" if "gpu" in devices else "cpu"
    layout = torch.contiguous_format
    if channels_last:
        layout = torch.channels_last if model == "resnet" else torch.channels_last_3d
    torch.backends.cudnn.benchmark = True
    network = _network(model, workload.classes).to(device, memory_format=layout)
    assert sum(weight.numel() for weight in network.parameters()) == workload.parameters
    optimizer = torch.optim.SGD(
        network.parameters(), workloads.LEARNING_RATE, workloads.MOMENTUM, fused=True
    )
    pixels = torch.randint(0, 256, workload.batch_shape, dtype=torch.uint8)
    labels = torch.arange(len(pixels))

    def take_step() -> float:
        x = (pixels.to(device).movedim(-1, 1) / 255).contiguous(memory_format=layout)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(x), labels.to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    result: Result = {"seconds": workloads.warm_seconds(take_step)}
    if device == "cuda":
        result["megabytes"] = torch.cuda.max_memory_allocated() / 1e6
    return result


def clips(root: str, *, seeks: bool) -> Result:
    """Times the loading of augmented clips, by a DataLoader with two workers."""
    data = _Clips(sorted(Path(root).glob("train/*/*")), seeks=seeks)
    loader = torch.utils.data.DataLoader(
        data, workloads.CLIP_BATCH, shuffle=True, num_workers=2, persistent_workers=True
    )
    return {"seconds": workloads.warm_seconds(lambda: sum(len(batch) for batch in loader), 2)}


class _Block(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch = branch
        self.shortcut = shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.branch(x).add_(self.shortcut(x)))


def _network(name: str, classes: int) -> nn.Module:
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
        layers.append(_Block(branch, shortcut))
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


class _Clips(torch.utils.data.Dataset):
    """Random clips through OpenCV, which reaches a clip by seeking or by decoding up to it."""

    def __init__(self, paths: list[Path], *, seeks: bool) -> None:
        self._paths = paths
        self._seeks = seeks

    def __len__(self) -> int:
        return workloads.CLIP_BATCH * workloads.CLIP_BATCHES

    def __getitem__(self, index: int) -> torch.Tensor:
        import cv2  # Here, so that it does not count towards the memory of a step.

        cv2.setNumThreads(0)
        path = self._paths[index % len(self._paths)]
        video = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        span = (workloads.FRAMES - 1) * workloads.STRIDE + 1
        start = random.randint(0, max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)) - span, 0))
        if self._seeks:
            video.set(cv2.CAP_PROP_POS_FRAMES, start)
        else:
            for _ in range(start):
                video.grab()
        height, width = workloads.RESIZE
        top = random.randint(0, height - workloads.CROP)
        left = random.randint(0, width - workloads.CROP)
        frames = []
        for number in range(span):
            if video.grab() and number % workloads.STRIDE == 0:
                frame = cv2.resize(video.retrieve()[1], (width, height))
                crop = frame[top : top + workloads.CROP, left : left + workloads.CROP]
                frames.append(torch.from_numpy(cv2.cvtColor(crop, cv2.COLOR_BGR2RGB)))
        looped = itertools.islice(itertools.cycle(frames), workloads.FRAMES)
        clip = torch.stack(list(looped))
        return clip.flip(2) if random.random() < 0.5 else clip


if __name__ == "__main__":
    workloads.serve(step, clips)
