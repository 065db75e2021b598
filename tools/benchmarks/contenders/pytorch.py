"""PyTorch's side of the benchmark. It runs in an environment of its own."""

import random
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks import workloads as work
from benchmarks.workloads import Result


class _Block(nn.Module):
    def __init__(self, branch: nn.Module, shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.branch(x).add_(self.shortcut(x)))


def _conv(inputs: int, outputs: int, kernel: tuple[int, ...], strides: Any) -> list[nn.Module]:
    conv, norm = (nn.Conv3d, nn.BatchNorm3d) if len(kernel) == 3 else (nn.Conv2d, nn.BatchNorm2d)
    padding = [size // 2 for size in kernel]
    return [conv(inputs, outputs, kernel, strides, padding, bias=False), norm(outputs)]


def _network(name: str, classes: int) -> nn.Module:
    rank, relu = 2 if name == "resnet" else 3, nn.ReLU(inplace=True)

    def unit(inputs: int, middle: int, outputs: int, side: int, strides: tuple[int, int]) -> list:
        step, stride = strides
        if name != "r2plus1d":
            return _conv(inputs, outputs, (3, side, side)[-rank:], (step, stride, stride)[-rank:])
        spatial = _conv(inputs, middle, (1, side, side), (1, stride, stride))
        return [*spatial, relu, *_conv(middle, outputs, (3, 1, 1), (step, 1, 1))]

    layers, inputs = [*unit(3, 45, 64, 7, (1, 2)), relu, *[nn.MaxPool2d(3, 2, 1)] * (rank == 2)], 64
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride, middle = width // inputs, 27 * inputs * width // (9 * inputs + 3 * width)
        first = unit(inputs, middle, width, 3, (stride, stride))
        branch = nn.Sequential(*first, relu, *unit(width, middle, width, 3, (1, 1)))
        shortcut = _conv(inputs, width, (1,) * rank, 2) if stride > 1 else []
        layers.append(_Block(branch, nn.Sequential(*shortcut)))
        inputs = width
    pool = nn.AdaptiveAvgPool2d(1) if rank == 2 else nn.AdaptiveAvgPool3d(1)
    return nn.Sequential(*layers, pool, nn.Flatten(), nn.Linear(512, classes))


def step(model: str, devices: str, channels_last: bool) -> Result:
    (shape, classes, parameters), device = work.STEPS[model], "cuda" if "gpu" in devices else "cpu"
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    layout = last if channels_last else torch.contiguous_format
    torch.backends.cudnn.benchmark = True
    network = _network(model, classes).to(device, memory_format=layout)
    assert sum(weight.numel() for weight in network.parameters()) == parameters
    optimizer = torch.optim.SGD(network.parameters(), 0.001, 0.9, fused=True)
    pixels, labels = torch.randint(0, 256, shape, dtype=torch.uint8), torch.arange(shape[0])

    def one() -> float:
        x = (pixels.to(device).movedim(-1, 1) / 255).contiguous(memory_format=layout)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(x), labels.to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    result: Result = {"seconds": work.warm_seconds(one)}
    return result | (
        {} if device == "cpu" else {"megabytes": torch.cuda.max_memory_allocated() / 1e6}
    )


class _Clips(torch.utils.data.Dataset):
    def __init__(self, paths: list[Path], seeks: bool) -> None:
        self._paths, self._seeks = paths, seeks

    def __len__(self) -> int:
        return work.CLIP_BATCH * work.CLIP_BATCHES

    def __getitem__(self, index: int) -> torch.Tensor:
        import cv2

        cv2.setNumThreads(0)
        path, settings = self._paths[index % len(self._paths)], [cv2.CAP_PROP_N_THREADS, 1]
        video = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, settings)
        span = (work.FRAMES - 1) * work.STRIDE + 1
        start = random.randint(0, max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)) - span, 0))
        if self._seeks:
            video.set(cv2.CAP_PROP_POS_FRAMES, start)
        top, left = (random.randint(0, side - work.CROP) for side in work.RESIZE)
        frames = []
        for number in range(0 if self._seeks else -start, span):
            if video.grab() and number >= 0 and number % work.STRIDE == 0:
                frame = cv2.resize(video.retrieve()[1], work.RESIZE[::-1])
                crop = frame[top : top + work.CROP, left : left + work.CROP]
                frames.append(torch.from_numpy(cv2.cvtColor(crop, cv2.COLOR_BGR2RGB)))
        clip = torch.stack((frames * work.FRAMES)[: work.FRAMES])
        return clip.flip(2) if random.random() < 0.5 else clip


def clips(root: str, seeks: bool) -> Result:
    data = _Clips(sorted(Path(root).glob("train/*/*")), seeks)
    loader = torch.utils.data.DataLoader(
        data, work.CLIP_BATCH, shuffle=True, num_workers=2, persistent_workers=True
    )
    return {"seconds": work.warm_seconds(lambda: sum(map(len, loader)), 2)}


if __name__ == "__main__":
    work.serve(step, clips)
