"""Generated scenes of actors who look alike, so that only their motion tells their actions."""

import itertools
from pathlib import Path

import cv2
import numpy as np

from tftrain.data.videos.decode import write_video
from tftrain.outputs import write_csv

_ACTIONS = ("bob", "sway", "swell", "stand")  # Mirroring a scene keeps them.
_SIDE, _RATE, _FRAMES = 96, 4, 8
_RADIUS, _REACH, _SWELL = 9, 5, 3  # Pixels.


def write_actors(root: Path, multi_label: bool, counts: tuple[int, int] = (400, 100)) -> None:
    """With one action each, as a table; with any mix of them, in AVA's files."""
    rng = np.random.default_rng(0)
    (root / "videos").mkdir(parents=True)
    for split, count in zip(("train", "val"), counts, strict=True):
        header = ("video", "label", "first_frame", "last_frame", "x1", "y1", "x2", "y2")
        rows: list[tuple[object, ...]] = [] if multi_label else [header]
        for name in (f"{split}{number:03d}" for number in range(count)):
            cells = rng.permutation(list(itertools.product((0.25, 0.75), repeat=2)))
            centres = cells[: rng.integers(2, 5)] * _SIDE + rng.integers(-5, 6, 2)
            draws = rng.integers(4, size=(len(centres), 1))
            motions = rng.random((len(centres), 3)) < 0.4 if multi_label else draws == range(3)
            write_video(root / f"videos/{name}.mp4", _scene(centres, motions, rng), _RATE)
            for person, (centre, own) in enumerate(zip(centres, motions, strict=True)):
                box = np.add(
                    np.tile(centre, 2), np.repeat([-1, 1], 2) * (_RADIUS + _REACH + _SWELL)
                )
                for action in np.flatnonzero(own).tolist() or [3]:
                    as_ava = (name, 1, *(box / _SIDE).round(4), action + 1, person)
                    as_table = (name, _ACTIONS[action], 0, _FRAMES - 1, *box.astype(int))
                    rows.append(as_ava if multi_label else as_table)
        write_csv(root / f"{split}.csv", rows)
    if multi_label:
        items = (f'item {{\n  name: "{x}"\n  id: {n}\n}}\n' for n, x in enumerate(_ACTIONS, 1))
        (root / "actions.pbtxt").write_text("".join(items))


def _scene(centres: np.ndarray, motions: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    patches = rng.integers(0, 110, (5, 5, 3), dtype=np.uint8)
    background = cv2.resize(patches, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    colour, phases = rng.integers(150, 256, 3).tolist(), rng.uniform(0, 2 * np.pi, motions.shape)
    frames = []
    for time in range(_FRAMES):
        frame, waves = background.copy(), motions * np.sin(phases + 2 * np.pi * time / _RATE)
        for (x, y), (down, right, swell) in zip(centres, waves, strict=True):
            centre = round(x + _REACH * right), round(y + _REACH * down)
            cv2.circle(frame, centre, round(_RADIUS + _SWELL * swell), colour, -1, cv2.LINE_AA)
            cv2.circle(frame, centre, 3, (20, 20, 20), -1, cv2.LINE_AA)
        frames.append(frame)
    return frames
