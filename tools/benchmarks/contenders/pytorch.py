"""PyTorch's side of the benchmark. It runs in an environment of its own."""

import itertools
import random
from pathlib import Path

import torch
from torch import nn

from benchmarks import workloads
from benchmarks.contenders import torch_networks
from benchmarks.workloads import Result


def step(
    model: str, devices: str, precision: str, *, channels_last: bool, compiled: bool
) -> Result:
    """Times a step of one of the shared workloads."""
    workload = workloads.STEPS[model]
    device = "cuda" if "gpu" in devices else "cpu"
    layout = torch.contiguous_format
    if channels_last:
        layout = torch.channels_last if len(workload.batch_shape) == 4 else torch.channels_last_3d
    torch.backends.cudnn.benchmark = True
    network = torch_networks.network(model).to(device, memory_format=layout)
    assert sum(weight.numel() for weight in network.parameters()) == workload.parameters
    optimizer = torch.optim.SGD(
        network.parameters(), workloads.LEARNING_RATE, workloads.MOMENTUM, fused=True
    )
    forward = torch.compile(network) if compiled else network
    pixels = torch.randint(0, 256, workload.batch_shape, dtype=torch.uint8)
    labels = torch.arange(len(pixels))

    def take_step() -> float:
        x = (pixels.to(device).movedim(-1, 1) / 255).contiguous(memory_format=layout)
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            loss = nn.functional.cross_entropy(forward(x), labels.to(device))
        loss.backward()
        optimizer.step()
        return loss.item()

    result = workloads.step_seconds(take_step)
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
